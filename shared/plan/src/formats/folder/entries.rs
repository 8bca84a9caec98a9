//! What a plan folder holds: its readme, and the files and folders that may be sub-plans.

use std::io;
use std::path::Path;

use super::RESULT_SUFFIX;
use super::markdown::words;
use crate::Name;

/// Words that may stand before a sub-plan's number, as in `phase-2-store.md`.
const NUMBER_PREFIXES: [&str; 10] =
    ["phase", "part", "step", "stage", "task", "wave", "track", "stream", "plan", "milestone"];
/// A numbered file with one of these titles tells about the work, and is not a piece of it.
const REPORT_TITLES: [&str; 3] = ["progress", "log", "overview"];

/// A Markdown file, a folder with a readme, or one of each with the same name.
pub struct Entry {
    name: Name,
    file: Option<String>,
    is_folder: bool,
}

impl Entry {
    /// Without `.md`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn file(&self) -> Option<&str> {
        self.file.as_deref()
    }

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Whether it has a number, and a title that could be a log's or a feature's.
    pub fn is_taken_for_log(&self) -> bool {
        NumberedName::of(&self.name).is_some_and(|name| name.title != "overview") && !self.is_numbered()
    }

    /// Whether its name alone says that it is a sub-plan.
    pub fn is_numbered(&self) -> bool {
        NumberedName::of(&self.name).is_some_and(|name| !REPORT_TITLES.contains(&name.title.as_str()))
    }
}

/// The parts of a name such as `02a-store` or `phase-2-store`, in small letters.
pub struct NumberedName {
    pub prefix: &'static str,
    pub number: String,
    pub title: String,
}

impl NumberedName {
    /// A name that starts with a date or a hash has no number.
    pub fn of(name: &str) -> Option<Self> {
        let whole = words(name);
        let prefix = NUMBER_PREFIXES.into_iter().find(|prefix| whole.starts_with(prefix)).unwrap_or_default();
        let rest = whole[prefix.len()..].trim_start();
        let after_digits = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &rest[..rest.len() - after_digits.len()];
        let letters = after_digits.split(' ').next().unwrap_or_default();
        let is_padded = digits.starts_with('0');
        if digits.is_empty() || digits.len() > 3 + usize::from(is_padded) || !letters.chars().all(char::is_alphabetic) {
            return None;
        }
        let number = match letters.len() {
            0 | 1 => &rest[..digits.len() + letters.len()],
            _ if is_padded => digits,
            _ => return None,
        };
        Some(Self { prefix, number: number.into(), title: rest[number.len()..].trim_start().into() })
    }
}

pub struct Contents {
    readme: Option<String>,
    /// In number order.
    entries: Vec<Entry>,
    /// Numbered folders that have no readme.
    bare_folders: Vec<String>,
}

impl Contents {
    pub fn of(folder: &Path) -> io::Result<Self> {
        let names = names_in(folder)?;
        let mut contents =
            Self { readme: readme_among(&names).cloned(), entries: Vec::new(), bare_folders: Vec::new() };
        let mut positions = foldhash::HashMap::default();
        for name in &names {
            if contents.readme.as_ref() == Some(name) || is_readme(name) || name.ends_with(RESULT_SUFFIX) {
                continue;
            }
            let (stem, path) = (stem(name), folder.join(name));
            if stem.is_none() && !has_readme(&path) {
                if path.is_dir() && NumberedName::of(name).is_some() {
                    contents.bare_folders.push(name.clone());
                }
                continue;
            }
            let position = *positions.entry(stem.unwrap_or(name)).or_insert(contents.entries.len());
            if position == contents.entries.len() {
                contents.entries.push(Entry { name: stem.unwrap_or(name).into(), file: None, is_folder: false });
            }
            match stem {
                Some(_) => contents.entries[position].file = Some(name.clone()),
                None => contents.entries[position].is_folder = true,
            }
        }
        Ok(contents)
    }

    pub fn readme(&self) -> Option<&str> {
        self.readme.as_deref()
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn bare_folders(&self) -> &[String] {
        &self.bare_folders
    }
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let names = folder.read_dir()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let mut names: Vec<String> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort_by_cached_key(|name| (leading_numbers(name), name.clone()));
    Ok(names)
}

/// `1.10-tests` gives 1 and 10, so that it comes after `1.9-docs`.
fn leading_numbers(name: &str) -> Vec<u64> {
    let Some(NumberedName { number, title, .. }) = NumberedName::of(name) else { return Vec::new() };
    let first = number.trim_end_matches(char::is_alphabetic);
    let further = title.split(' ').take_while(|_| first == number);
    [first].into_iter().chain(further).map_while(|word| word.parse().ok()).collect()
}

pub fn is_readme(name: &str) -> bool {
    name.eq_ignore_ascii_case("readme.md")
}

/// Where there is no readme, `overview.md` or `00-overview.md` stands in for one.
fn readme_among(names: &[String]) -> Option<&String> {
    let is_overview = |name: &&String| stem(name).is_some_and(|stem| words(stem.trim_start_matches('0')) == "overview");
    names.iter().rfind(|name| is_readme(name)).or_else(|| names.iter().find(is_overview))
}

fn has_readme(folder: &Path) -> bool {
    names_in(folder).is_ok_and(|names| readme_among(&names).is_some())
}

pub fn stem(name: &str) -> Option<&str> {
    name.rsplit_once('.').filter(|(_, end)| end.eq_ignore_ascii_case("md")).map(|(stem, _)| stem)
}
