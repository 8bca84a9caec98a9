//! Placeholders such as `{item}` and `{item:stem}`, in commands, prompts and `env`.

mod command;
mod roles;
mod shell;

use std::borrow::Cow;

pub use command::{CommandLine, Invocation};
pub(crate) use roles::Role;
pub(crate) use shell::Script;

use crate::items::Row;
use crate::limits;

/// One of a unit's items, and its place among them.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub text: &'a str,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Placeholder<'t> {
    /// Absent for the whole item.
    field: Option<&'t str>,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Whole,
    /// A number, with zeros before it up to this width.
    Padded(usize),
    Name,
    Stem,
    Dir,
    Index,
}

impl<'t> Placeholder<'t> {
    const ITEM: Self = Self { field: None, form: Form::Whole };

    /// Reads what stands between the braces.
    fn parse(word: &'t str) -> Option<Self> {
        let rest = word.strip_prefix("item")?;
        let (field, form) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
        let field =
            if field.is_empty() { None } else { Some(field.strip_prefix('.').filter(|name| !name.is_empty())?) };
        let form = match form {
            "" => Form::Whole,
            ":name" => Form::Name,
            ":stem" => Form::Stem,
            ":dir" => Form::Dir,
            ":index" if field.is_none() => Form::Index,
            other => Form::Padded(other.strip_prefix(":0")?.parse().ok().filter(|&width| width <= limits::DIGITS)?),
        };
        Some(Self { field, form })
    }

    fn value(self, item: Item<'_>) -> Result<Cow<'_, str>, String> {
        let text = match self.field {
            Some(field) => Row::parse(item.text).ok_or("its items are not rows, so they have no fields")?.get(field)?,
            None => item.text.into(),
        };
        let path = text.trim_end_matches('/');
        let (dir, name) = path.rsplit_once('/').unwrap_or((".", path));
        let part = match self.form {
            Form::Whole => return Ok(text),
            Form::Name => name,
            Form::Stem => name.rsplit_once('.').map(|(stem, _)| stem).filter(|stem| !stem.is_empty()).unwrap_or(name),
            Form::Dir if dir.is_empty() => "/",
            Form::Dir => dir,
            Form::Index => &item.index.to_string(),
            Form::Padded(width) => {
                let field = self.field.map(|field| format!(".{field}")).unwrap_or_default();
                let not_a_number =
                    |_| format!("{{item{field}:0{width}}} needs a whole number, and the item is {text:?}");
                &format!("{:0width$}", text.parse::<i128>().map_err(not_a_number)?)
            }
        };
        Ok(part.to_owned().into())
    }

    /// The variable that stands for it in shell text.
    fn variable(self) -> String {
        let form = match self.form {
            Form::Whole => "",
            Form::Padded(width) => &format!("_0{width}"),
            Form::Name => "_NAME",
            Form::Stem => "_STEM",
            Form::Dir => "_DIR",
            Form::Index => "_INDEX",
        };
        // A shell's variables have only ASCII letters in their names, and a field may have any.
        let field = self.field.map(|field| format!("_{:.12}", blake3::hash(field.as_bytes()).to_hex().as_str()));
        format!("FANWAVE_ITEM{}{form}", field.unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Piece<'t> {
    Text(&'t str),
    Placeholder(Placeholder<'t>),
    /// It looks as if it were meant for a placeholder. This is all of it, with its braces.
    Unknown(&'t str),
}

/// Text with placeholders in it.
#[derive(Debug)]
pub struct Template<'t>(Vec<Piece<'t>>);

/// A field whose name has anything else is written loosely, as in `{item.Shot #}`.
fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '.' | ':' | '-')
}

/// The word in the braces that `text` starts with, if it is meant for a placeholder. Other braces
/// belong to awk, jq or JSON.
fn braced_word(text: &str) -> Option<&str> {
    let rest = text.strip_prefix('{')?;
    let is_field = rest.starts_with("item.");
    let end = rest.find(|c| if is_field { matches!(c, '{' | '}' | '\n') } else { !is_word_character(c) })?;
    let head = rest[..end].split(['.', ':']).next().unwrap_or_default().to_ascii_lowercase();
    let is_meant = ["item", "items", "itme", "iten", "tiem", "ietm", "itm"].contains(&head.as_str());
    (is_meant && rest[end..].starts_with('}')).then_some(&rest[..end])
}

fn is_loose(word: &str) -> bool {
    !word.chars().all(is_word_character)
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
        Self::escape_where(text, |_, _| true)
    }

    /// The same, for the placeholders of fields alone. In a unit without items those belong to its program.
    pub(crate) fn escape_fields(text: &str) -> String {
        Self::escape_where(text, |open, word| {
            let is_escaped = text[..open].ends_with('{') && text[open + word.len() + 2..].starts_with('}');
            is_loose(word) || (word.starts_with("item.") && !is_escaped)
        })
    }

    /// The same, for those that are written loosely. Unless the items are rows, they are the program's code.
    pub(crate) fn escape_loose_fields(text: &str) -> String {
        Self::escape_where(text, |_, word| is_loose(word))
    }

    fn escape_where(text: &str, is_meant: impl Fn(usize, &str) -> bool) -> String {
        let (mut escaped, mut done) = (String::new(), 0);
        for (open, word) in braced_words(text).filter(|&(open, word)| is_meant(open, word)) {
            escaped.extend([&text[done..open], "{{", word, "}}"]);
            done = open + word.len() + 2;
        }
        escaped + &text[done..]
    }

    /// The fields of a row that it names.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &'t str> {
        self.placeholders().filter_map(|placeholder| placeholder.field)
    }

    fn placeholders(&self) -> impl Iterator<Item = Placeholder<'t>> {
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
            "{unknown} is no placeholder; those are {{item}}, {{item.FIELD}}, {{item:name}}, {{item:stem}}, {{item:dir}}, {{item:index}} \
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
        for slip in ["{item:base}", "{Item}", "{items}", "{item:4}"] {
            assert!(Template::parse(slip).fault().unwrap().starts_with(slip));
        }
    }
}
