//! Placeholders such as `{item}` and `{item:stem}`, in commands, prompts and `env`.

mod command;
mod roles;
mod shell;

use std::borrow::Cow;

pub use command::{CommandLine, Invocation};

/// Wider than any number that a file name holds.
const MOST_DIGITS: usize = 99;

/// One of a unit's items, and its place among them.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub text: &'a str,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Placeholder {
    Item,
    /// A number, with zeros before it up to this width.
    Padded(usize),
    Name,
    Stem,
    Dir,
    Index,
}

impl Placeholder {
    /// Reads what stands between the braces.
    fn parse(word: &str) -> Option<Self> {
        Some(match word.strip_prefix("item")? {
            "" => Self::Item,
            ":name" => Self::Name,
            ":stem" => Self::Stem,
            ":dir" => Self::Dir,
            ":index" => Self::Index,
            other => Self::Padded(other.strip_prefix(":0")?.parse().ok().filter(|&width| width <= MOST_DIGITS)?),
        })
    }

    fn value(self, item: Item<'_>) -> Result<Cow<'_, str>, String> {
        let path = item.text.trim_end_matches('/');
        let (dir, name) = path.rsplit_once('/').unwrap_or((".", path));
        Ok(match self {
            Self::Item => item.text.into(),
            Self::Name => name.into(),
            Self::Stem => {
                name.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name).into()
            }
            Self::Dir => if dir.is_empty() { "/" } else { dir }.into(),
            Self::Index => item.index.to_string().into(),
            Self::Padded(width) => match item.text.parse::<i128>() {
                Ok(number) => format!("{number:0width$}").into(),
                Err(_) => {
                    return Err(format!("{{item:0{width}}} needs a whole number, and the item is {:?}", item.text));
                }
            },
        })
    }

    /// The variable that stands for it in shell text.
    fn variable(self) -> String {
        match self {
            Self::Item => "FANWAVE_ITEM".into(),
            Self::Padded(width) => format!("FANWAVE_ITEM_0{width}"),
            Self::Name => "FANWAVE_ITEM_NAME".into(),
            Self::Stem => "FANWAVE_ITEM_STEM".into(),
            Self::Dir => "FANWAVE_ITEM_DIR".into(),
            Self::Index => "FANWAVE_ITEM_INDEX".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Piece<'t> {
    Text(&'t str),
    Placeholder(Placeholder),
    /// It looks as if it were meant for a placeholder. This is all of it, with its braces.
    Unknown(&'t str),
}

/// Text with placeholders in it.
#[derive(Debug)]
pub struct Template<'t>(Vec<Piece<'t>>);

/// The word in the braces that `text` starts with, if it is meant for a placeholder. Other braces
/// belong to awk, jq or JSON.
fn braced_word(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('{')?;
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.' | ':' | '-'))?;
    let head = rest[..end].split(['.', ':']).next().unwrap_or_default().to_ascii_lowercase();
    let is_meant = ["item", "items", "itme", "iten", "tiem", "ietm", "itm"].contains(&head.as_str());
    (is_meant && rest[end..].starts_with('}')).then_some(&rest[..end])
}

/// Each such word with the position of its brace. One after a dollar sign is the shell's.
fn braced_words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let opens = text.match_indices('{').map(|(open, _)| open).filter(|&open| !text[..open].ends_with('$'));
    opens.filter_map(|open| Some((open, braced_word(&text[open..])?)))
}

impl<'t> Template<'t> {
    pub fn parse(text: &'t str) -> Self {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (open, word) in braced_words(text) {
            let (before, end) = (&text[done..open], open + word.len() + 2);

            if before.ends_with('{') && text[end..].starts_with('}') {
                pieces.extend([Piece::Text(before), Piece::Text(&text[open + 1..end])]);
                done = end + 1;
                continue;
            }
            let piece = Placeholder::parse(word).map_or(Piece::Unknown(&text[open..end]), Piece::Placeholder);
            pieces.extend([Piece::Text(before), piece]);
            done = end;
        }
        pieces.push(Piece::Text(&text[done..]));
        Self(pieces)
    }

    /// The template that is filled to give `text` itself.
    pub(crate) fn escape(text: &str) -> String {
        let (mut escaped, mut done) = (String::new(), 0);
        for (open, word) in braced_words(text) {
            escaped.extend([&text[done..open], "{{", word, "}}"]);
            done = open + word.len() + 2;
        }
        escaped + &text[done..]
    }

    fn placeholders(&self) -> impl Iterator<Item = Placeholder> {
        self.0.iter().filter_map(|piece| if let Piece::Placeholder(found) = piece { Some(*found) } else { None })
    }

    pub fn names_item(&self) -> bool {
        self.placeholders().next().is_some()
    }

    /// Why the text cannot stand in a unit with items, if it cannot.
    pub fn fault(&self) -> Option<String> {
        let unknown =
            self.0.iter().find_map(|piece| if let Piece::Unknown(text) = piece { Some(text) } else { None })?;
        Some(format!(
            "{unknown} is no placeholder; those are {{item}}, {{item:name}}, {{item:stem}}, {{item:dir}}, {{item:index}} \
             and {{item:04}}. For the text itself, write {{{unknown}}}"
        ))
    }

    /// With several items, each placeholder gives a list.
    pub fn fill(&self, items: &[Item<'_>]) -> Result<String, String> {
        self.fill_with(items, str::to_owned)
    }

    /// Likewise, with the text between the placeholders passed through `rewrite`.
    pub fn fill_with(&self, items: &[Item<'_>], mut rewrite: impl FnMut(&str) -> String) -> Result<String, String> {
        let mut filled = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) | Piece::Unknown(text) => filled.push_str(&rewrite(text)),
                Piece::Placeholder(placeholder) => {
                    let values: Result<Vec<_>, _> = items.iter().map(|&item| placeholder.value(item)).collect();
                    filled.push_str(&values?.join(", "));
                }
            }
        }
        Ok(filled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str, item: &str) -> String {
        Template::parse(text).fill(&[Item { text: item, index: 7 }]).unwrap()
    }

    #[test]
    fn each_placeholder_gives_its_part_of_the_item() {
        assert_eq!(filled("{item:dir}|{item:name}|{item:stem}|{item:index}", "a/b/c.tar.gz"), "a/b|c.tar.gz|c.tar|7");
        assert_eq!(filled("{item:dir}|{item:stem}", ".profile"), ".|.profile");
        assert_eq!(filled("{item:04} {item:02}", "123"), "0123 123");
    }

    #[test]
    fn other_braces_stay_as_they_are() {
        assert_eq!(
            filled(r#"{{item}} ${item} {print} {item: .a} {"a":{item}}"#, "x"),
            r#"{item} ${item} {print} {item: .a} {"a":x}"#
        );
    }

    #[test]
    fn escaped_text_is_filled_to_itself() {
        let text = "{item} {{item}} ${item} {items}{item:stem} {print}";
        assert_eq!(filled(&Template::escape(text), "x"), text);
    }

    #[test]
    fn a_slip_is_a_fault() {
        for slip in ["{item:base}", "{item.name}", "{Item}", "{items}", "{item:4}"] {
            assert!(Template::parse(slip).fault().unwrap().starts_with(slip));
        }
    }
}
