//! The things that a unit is run once for.

use globset::{GlobBuilder, GlobMatcher};
use schemars::JsonSchema;
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Name, limits, names};

/// What to run the command for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Items {
    List(Vec<String>),
    /// Whole numbers, both ends included.
    Range {
        range: (i64, i64),
    },
    /// The paths among the unit's inputs that match.
    Glob {
        glob: String,
        /// A folder to look in, from which each task gets only its own items.
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<String>,
    },
    /// The lines of a file among the unit's inputs.
    Lines {
        lines: String,
    },
}

impl Items {
    /// How many there are, if that is known before the inputs exist.
    pub fn count(&self) -> Option<u64> {
        match self {
            Self::List(items) => Some(items.len() as u64),
            Self::Range { range: (first, last) } => Some(last.abs_diff(*first).saturating_add(1)),
            Self::Glob { .. } | Self::Lines { .. } => None,
        }
    }

    /// The file or folder that the items are read from.
    pub fn read_from(&self) -> Option<Name> {
        match self {
            Self::Glob { from: Some(folder), .. } => names::relative_path(folder),
            Self::Glob { glob, .. } => Some(ItemGlob::new(glob).ok()?.folder().into()),
            Self::Lines { lines } => names::relative_path(lines),
            Self::List(_) | Self::Range { .. } => None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match self {
            Self::List(items) if items.is_empty() => Err("the list is empty".into()),
            Self::List(items) => items.iter().try_for_each(|item| Self::check_item(item)),
            Self::Range { range: (first, last) } if first > last => {
                Err(format!("the range runs backwards, from {first} to {last}"))
            }
            Self::Lines { lines: path } | Self::Glob { from: Some(path), .. }
                if names::relative_path(path).is_none() =>
            {
                Err(format!("{path:?} must be a relative path that stays inside the unit's folder"))
            }
            Self::Glob { glob, .. } => ItemGlob::new(glob).map(drop),
            Self::Range { .. } | Self::Lines { .. } => Ok(()),
        }?;
        self.count().map_or(Ok(()), Self::check_count)
    }

    /// A list as it is stored: each item, and a NUL.
    pub fn encode(items: &[impl AsRef<str>]) -> Vec<u8> {
        items.iter().flat_map(|item| item.as_ref().bytes().chain([0])).collect()
    }

    pub fn check_item(item: &str) -> Result<(), String> {
        if item.len() > limits::ITEM_BYTES {
            return Err(format!("an item is longer than the limit of {} bytes", limits::ITEM_BYTES));
        }
        if item.contains('\0') {
            return Err(format!("the item {item:?} holds a NUL, which no command can be given"));
        }
        Ok(())
    }

    pub fn check_count(count: u64) -> Result<(), String> {
        if count > limits::ITEMS_PER_UNIT {
            return Err(format!("{count} items are more than the limit of {}", limits::ITEMS_PER_UNIT));
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ItemsVisitor)
    }
}

struct ItemsVisitor;

impl<'de> de::Visitor<'de> for ItemsVisitor {
    type Value = Items;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of strings, or an object with one of `range`, `glob` and `lines`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Items, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
            Items::check_count(items.len() as u64).map_err(de::Error::custom)?;
        }
        Ok(Items::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Items, A::Error> {
        let (mut items, mut from) = (None, None);
        while let Some(key) = object.next_key::<Name>()? {
            match key.as_str() {
                "from" => from = object.next_value()?,
                _ if items.is_some() => return Err(de::Error::invalid_length(2, &self)),
                "range" => items = Some(Items::Range { range: object.next_value()? }),
                "glob" => items = Some(Items::Glob { glob: object.next_value()?, from: None }),
                "lines" => items = Some(Items::Lines { lines: object.next_value()? }),
                other => return Err(de::Error::unknown_field(other, &["range", "glob", "lines"])),
            }
        }
        match items {
            Some(Items::Glob { glob, .. }) => Ok(Items::Glob { glob, from }),
            Some(_) if from.is_some() => Err(de::Error::custom("only a `glob` has a `from`")),
            Some(items) => Ok(items),
            None => Err(de::Error::invalid_length(0, &self)),
        }
    }
}

/// A pattern that matches as a shell's does: `*` stops at `/`, `**` does not, and neither
/// matches a name that starts with a dot.
pub struct ItemGlob {
    pattern: Name,
    matcher: GlobMatcher,
}

impl ItemGlob {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let pattern = names::relative_path(pattern)
            .ok_or_else(|| format!("{pattern:?} must be a relative pattern that stays inside the folder"))?;
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build().map_err(|error| error.to_string())?;
        Ok(Self { matcher: glob.compile_matcher(), pattern })
    }

    /// The folder that holds every match.
    pub fn folder(&self) -> &str {
        let literal = self.pattern.split(['*', '?', '[', '{', '\\']).next().unwrap_or_default();
        match literal.len() == self.pattern.len() {
            true => literal,
            false => names::folders_of(literal).next().unwrap_or(names::WHOLE_FOLDER),
        }
    }

    /// Whether there could be a match inside the folder at `path`.
    pub fn may_be_inside(&self, path: &str) -> bool {
        let depth = |path: &str| path.matches('/').count();
        let is_on_the_way = self.folder() == path || names::inside(self.folder(), path).is_some();
        let is_below = names::inside(path, self.folder()).is_some()
            && self.may_show(path)
            && (self.pattern.contains("**") || depth(path) < depth(&self.pattern));
        is_on_the_way || is_below
    }

    /// Whether `path` is a match, or is inside one.
    pub fn selects(&self, path: &str) -> bool {
        self.matches(path) || names::folders_of(path).any(|folder| self.matches(folder))
    }

    pub fn matches(&self, path: &str) -> bool {
        self.matcher.is_match(path) && self.may_show(path)
    }

    fn may_show(&self, path: &str) -> bool {
        let hidden = |path: &str| path.split('/').filter(|part| part.starts_with('.')).count();
        hidden(path) <= hidden(&self.pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_as_a_shell_does() {
        let glob = ItemGlob::new("./photos/*.jpg").unwrap();
        assert_eq!(glob.folder(), "photos");
        assert!(glob.matches("photos/a b.jpg"));
        assert!(!glob.matches("photos/raw/a.jpg"));
        assert!(!glob.matches("photos/._a.jpg"));
        assert_eq!(ItemGlob::new("**/*.jpg").unwrap().folder(), ".");
    }
}
