//! A command with placeholders, and the process that it gives for some items.

use super::roles::Role;
use super::shell::Script;
use super::{Item, Piece, Placeholder, Template};

enum Word<'t> {
    Fixed(String),
    /// It is given once for each item.
    ForEachItem(Template<'t>, Role),
}

pub struct CommandLine<'t> {
    words: Vec<Word<'t>>,
    /// The placeholders in shell text, which have become references to variables.
    referred_to: Vec<(Placeholder<'t>, Role)>,
    unknown: Option<String>,
    misplaced: Option<String>,
    /// The position of the word that is a shell's script.
    script: Option<usize>,
}

/// What one process is started with.
pub struct Invocation {
    pub argv: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// The position in `argv` of a shell's script.
    pub script: Option<usize>,
}

impl<'t> CommandLine<'t> {
    pub fn parse(argv: &[&'t str]) -> Self {
        let mut line =
            Self { words: Vec::new(), referred_to: Vec::new(), unknown: None, misplaced: None, script: None };
        for (position, &word) in argv.iter().enumerate() {
            let template = Template::parse(word);
            line.unknown = line.unknown.take().or_else(|| template.fault());
            let word = match Role::after(&argv[position.saturating_sub(Role::WORDS_LOOKED_AT)..position]) {
                Role::Script => {
                    line.script = Some(position);
                    Word::Fixed(line.script_of(&template))
                }
                role if template.names_item() => Word::ForEachItem(template, role),
                _ => Word::Fixed(template.fill(&[]).expect("it has no placeholder")),
            };
            line.words.push(word);
        }
        line
    }

    fn script_of(&mut self, template: &Template<'t>) -> String {
        if !template.names_item() {
            return template.fill(&[]).expect("it has no placeholder");
        }
        if let [Piece::Text(""), Piece::Placeholder(Placeholder::ITEM), Piece::Text("")] = template.0[..] {
            self.misplaced =
                Some("an item never becomes shell text; to run each item as a command, write `eval {item}`".into());
        }
        let mut script = Script::default();
        for piece in &template.0 {
            match piece {
                Piece::Text(text) | Piece::Unknown(text) => script.push_text(text),
                Piece::Placeholder(placeholder) => match script.push_reference(&placeholder.variable()) {
                    Ok(role) => self.referred_to.push((*placeholder, role)),
                    Err(why) => self.misplaced = Some(format!("a placeholder cannot be filled: {why}")),
                },
            }
        }
        script.into_text()
    }

    pub fn names_item(&self) -> bool {
        self.takes_one_item() || self.misplaced.is_some() || self.repeats_words()
    }

    /// Whether it has a placeholder in shell text, where there is one variable for it.
    pub fn takes_one_item(&self) -> bool {
        !self.referred_to.is_empty()
    }

    /// Whether it grows with the number of its items.
    pub fn repeats_words(&self) -> bool {
        self.words.iter().any(|word| matches!(word, Word::ForEachItem(..)))
    }

    /// Why it cannot stand in a unit with items, if it cannot.
    pub fn fault(&self) -> Option<&str> {
        self.unknown.as_deref().or(self.misplaced.as_deref())
    }

    /// The words that an item adds.
    pub fn words_for(&self, item: Item<'_>) -> impl Iterator<Item = String> {
        self.words.iter().filter_map(move |word| match word {
            Word::ForEachItem(template, _) => template.fill(&[item]).ok(),
            Word::Fixed(_) => None,
        })
    }

    pub fn invocation(&self, items: &[Item<'_>]) -> Result<Invocation, String> {
        if let Some(why) = &self.misplaced {
            return Err(why.clone());
        }
        let mut invocation = Invocation { argv: Vec::new(), variables: Vec::new(), script: None };
        for (position, word) in self.words.iter().enumerate() {
            if self.script == Some(position) {
                invocation.script = Some(invocation.argv.len());
            }
            match word {
                Word::Fixed(word) => invocation.argv.push(word.clone()),
                Word::ForEachItem(template, role) => {
                    for &item in items {
                        template.placeholders().try_for_each(|placeholder| role.check(&placeholder.value(item)?))?;
                        invocation.argv.push(template.fill(&[item])?);
                    }
                }
            }
        }
        if let Some(&item) = items.first() {
            for (placeholder, role) in &self.referred_to {
                let value = placeholder.value(item)?;
                role.check(&value)?;
                invocation.variables.push((placeholder.variable(), value.into()));
            }
        }
        Ok(invocation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AWKWARD: &str = "a  b'c\"d$(echo run)`echo run`\\e;*";

    fn printed(script: &str, item: &str) -> Result<String, String> {
        let Invocation { argv, variables, .. } =
            CommandLine::parse(&["sh", "-c", script]).invocation(&[Item { text: item, index: 0 }])?;
        let output = std::process::Command::new(&argv[0]).args(&argv[1..]).envs(variables).output().unwrap();
        Ok(String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[test]
    fn an_item_stays_text_wherever_its_placeholder_stands() {
        for script in [
            "printf %s '<'{item}'>'",
            "printf %s '<{item}>'",
            r#"printf %s "<{item}>""#,
            r#"printf %s "<$(printf %s {item})>""#,
            r#"printf %s "<$(printf %s "{item}")>""#,
            r#"x=`printf %s {item}`; printf %s "<$x>""#,
            "# it's a comment\nprintf '<%s>' {item}",
            "tr -d '\\n' <<END\n<{item}>\nEND\n",
            "cat >/dev/null <<-'END'\nit's\n\tEND\nprintf '<%s>' {item}",
            r#": $((1 << 2)) \' "it's"; printf '<%s>' {item}"#,
            r#"sh -c 'printf "<%s>" {item}'"#,
            r#"sh 2>&1 -c "printf '<%s>' {item}""#,
            r#""${SHELL_TO_USE:-sh}" -c "printf '<%s>' {item}""#,
            r#"trap 'printf "<%s>" {item}' EXIT"#,
            r#"printf %s "$(case a in a) printf '<%s>' {item};; esac)""#,
            r#"echo | xargs sh -c "printf %s '<{item}>'""#,
        ] {
            assert_eq!(printed(script, AWKWARD).unwrap(), format!("<{AWKWARD}>"), "{script}");
        }
    }

    #[test]
    fn only_a_harmless_item_reaches_text_that_is_run() {
        for script in [
            "echo $(({item} + 1))",
            r#"eval "echo \$(({item} + 1))""#,
            "sh <<END\nexpr {item} + 1\nEND",
            r#"sh -c "expr $(basename {item}) + 1""#,
        ] {
            assert_eq!(printed(script, "41").unwrap(), "42\n", "{script}");
            assert!(printed(script, AWKWARD).unwrap_err().contains("run as code"), "{script}");
        }
        assert_eq!(printed("eval {item}", "echo asked; echo for").unwrap(), "asked\nfor\n");
    }
}
