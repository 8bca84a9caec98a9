//! The things that a unit is run once for. Each is a piece of text, and a row is the text of a JSON object.

mod glob;
mod grid;
mod numbers;
mod read;
mod row;
mod table;

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

pub use glob::ItemGlob;
pub use grid::Grid;
pub use numbers::{Numbers, Span};
pub use row::Row;

use crate::{Name, limits, names, text};

/// What to run the command for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Items {
    List(Vec<String>),
    /// Numbers and strings, or else objects, each of which is a row.
    Values(Vec<Value>),
    /// Whole numbers, both ends included.
    Range {
        range: Numbers,
    },
    /// The paths among the unit's inputs that match.
    Glob {
        glob: String,
        /// A folder to look in, from which each task gets only its own items.
        #[serde(skip_serializing_if = "Option::is_none")]
        from: Option<String>,
        /// Take another unit's files as each of its tasks finishes.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        stream: bool,
    },
    /// The lines of a file among the unit's inputs.
    Lines {
        lines: String,
    },
    /// The rows of a CSV file with a header.
    Csv {
        csv: String,
        /// The fields that name files, which go to the row's task.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<String>,
    },
    /// The rows of a file with a JSON object on each line.
    Jsonl {
        jsonl: String,
        /// The fields that name files, which go to the row's task.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<String>,
    },
    /// A row for each combination of these values.
    Grid {
        grid: Grid,
    },
}

impl Items {
    /// How many there are, if that is known before the inputs exist.
    pub fn count(&self) -> Option<u64> {
        match self {
            Self::List(items) => Some(items.len() as u64),
            Self::Values(items) => Some(items.len() as u64),
            Self::Range { range } => Some(range.count()),
            Self::Grid { grid } => Some(grid.count()),
            Self::Glob { .. } | Self::Lines { .. } | Self::Csv { .. } | Self::Jsonl { .. } => None,
        }
    }

    /// All of them, if they are known before the inputs exist.
    pub fn known(&self) -> Option<Box<dyn Iterator<Item = Cow<'_, str>> + '_>> {
        Some(match self {
            Self::List(items) => Box::new(items.iter().map(Cow::from)),
            Self::Values(items) => {
                Box::new(items.iter().map(|item| item.as_str().map_or_else(|| item.to_string().into(), Cow::from)))
            }
            Self::Range { range } => Box::new(range.texts().map(Cow::from)),
            Self::Grid { grid } => Box::new(grid.rows().map(Cow::from)),
            Self::Glob { .. } | Self::Lines { .. } | Self::Csv { .. } | Self::Jsonl { .. } => return None,
        })
    }

    /// Whether the map spells out each item.
    pub fn is_listed(&self) -> bool {
        matches!(self, Self::List(_) | Self::Values(_))
    }

    /// A list that the map spells out, as it is stored: each item, and a NUL.
    pub fn encode_list(&self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for item in self.known().filter(|_| self.is_listed())? {
            bytes.extend(item.bytes().chain([0]));
        }
        Some(bytes)
    }

    pub fn has_rows(&self) -> bool {
        match self {
            Self::Values(items) => items.iter().take(1).all(Value::is_object),
            Self::Csv { .. } | Self::Jsonl { .. } | Self::Grid { .. } => true,
            Self::List(_) | Self::Range { .. } | Self::Glob { .. } | Self::Lines { .. } => false,
        }
    }

    pub fn glob(&self) -> Option<&str> {
        if let Self::Glob { glob, .. } = self { Some(glob) } else { None }
    }

    /// Whether a command's tasks are given their index even if the command does not name it.
    pub fn always_has_index(&self) -> bool {
        matches!(
            self,
            Self::List(_)
                | Self::Range { range: Numbers::Between(..) }
                | Self::Glob { stream: false, .. }
                | Self::Lines { .. }
        )
    }

    /// Whether one item can be the same as another.
    pub fn may_repeat(&self) -> bool {
        !matches!(self, Self::Range { .. } | Self::Glob { .. })
    }

    fn list_name(&self) -> Option<&str> {
        match self {
            Self::Lines { lines: path } | Self::Csv { csv: path, .. } | Self::Jsonl { jsonl: path, .. } => Some(path),
            _ => None,
        }
    }

    /// The file that has them as its lines or rows.
    pub fn list_file(&self) -> Option<Name> {
        names::relative_path(self.list_name()?)
    }

    /// The file or folder that the items are read from.
    pub fn read_from(&self) -> Option<Name> {
        match self {
            Self::Glob { from: Some(folder), .. } => names::relative_path(folder),
            Self::Glob { glob, .. } => Some(ItemGlob::new(glob).ok()?.folder().into()),
            _ => self.list_file(),
        }
    }

    /// The items in the text of [`Items::list_file`]. Each row must have the `named` fields.
    pub fn in_text<'t>(&self, list: &'t str, named: &[String]) -> Result<Vec<Cow<'t, str>>, String> {
        let needed = [named, self.file_fields()].concat();
        match self {
            Self::Csv { .. } => table::csv_rows(list, &needed),
            Self::Jsonl { .. } => table::jsonl_rows(list, &needed),
            _ => Ok(text::lines(list).map(Cow::from).collect()),
        }
    }

    /// The fields of a row that name files.
    pub fn file_fields(&self) -> &[String] {
        if let Self::Csv { files, .. } | Self::Jsonl { files, .. } = self { files } else { &[] }
    }

    /// The files that a row names in those fields. An empty field names none.
    pub fn files_of(&self, row: &str) -> Vec<String> {
        let Some(row) = Row::parse(row) else { return Vec::new() };
        let named = self.file_fields().iter().filter_map(|field| row.get(field).ok());
        named.map(|path| path.trim().to_owned()).filter(|path| !path.is_empty()).collect()
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.count().map_or(Ok(()), Self::check_count)?;
        let from = if let Self::Glob { from, .. } = self { from.as_deref() } else { None };
        if let Some(path) = self.list_name().or(from).filter(|path| names::relative_path(path).is_none()) {
            return Err(format!("{path:?} must be a relative path that stays inside the unit's folder"));
        }
        match self {
            Self::List(items) if items.is_empty() => Err("the list is empty".into()),
            Self::List(_) | Self::Values(_) => {
                self.known().into_iter().flatten().try_for_each(|item| Self::check_item(&item))
            }
            Self::Range { range } => range.check(),
            Self::Grid { grid } => grid.check(),
            Self::Glob { glob, .. } => ItemGlob::new(glob).map(drop),
            Self::Lines { .. } | Self::Csv { .. } | Self::Jsonl { .. } => Ok(()),
        }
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
