//! Ids, the paths that name inputs and outputs, and near misses between names.

use std::borrow::Cow;

use crate::limits::FILE_NAME_BYTES;
use crate::{Name, limits};

/// The name of an input that is the map's whole folder.
pub const WHOLE_FOLDER: &str = ".";

/// What [`is_id`] asks for, in the words of an error message.
pub(crate) const ID_RULE: &str = "must be 1 to 200 letters, digits, `_`, `.` or `-`";

pub fn is_id(text: &str) -> bool {
    (1..=limits::ID_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-'))
}

/// The plain spelling of a path that stays inside its folder: `./a//b/` gives `a/b`.
pub fn relative_path(name: &str) -> Option<Name> {
    let parts = || name.split('/').filter(|part| !matches!(*part, "" | "."));
    if name.starts_with('/') || name.contains('\0') || parts().any(|part| part == "..") {
        return None;
    }
    let mut path = Name::default();
    for part in parts() {
        if !path.is_empty() {
            path.push('/');
        }
        path.push_str(part);
    }
    Some(if path.is_empty() { WHOLE_FOLDER.into() } else { path })
}

/// Where an input or output is staged. A name that is no safe path, such as the id `..`, is escaped.
pub fn staged(name: &str) -> Cow<'_, str> {
    let is_safe =
        |path: &Name| path == name && name != WHOLE_FOLDER && name.split('/').all(|part| part.len() <= FILE_NAME_BYTES);
    if relative_path(name).is_some_and(|path| is_safe(&path)) {
        return Cow::Borrowed(name);
    }
    let escaped = name.replace('%', "%25").replace('/', "%2F").replace('.', "%2E").replace('\0', "%00");
    match escaped.len() <= FILE_NAME_BYTES {
        true => escaped.into(),
        false => format!(
            "{}%{:.16}",
            &escaped[..escaped.floor_char_boundary(100)],
            blake3::hash(name.as_bytes()).to_hex().as_str()
        )
        .into(),
    }
}

/// Where a source is staged: under the plain spelling of its path, if it has one.
pub fn staged_source(name: &str) -> Name {
    relative_path(name).unwrap_or_else(|| staged(name).into())
}

/// The branch that a writer's changes arrive as, or with no writer those of the merge.
pub fn branch(run: impl std::fmt::Display, writer: Option<&Name>) -> String {
    match writer {
        None => format!("fanwave/{run}"),
        // git allows none of these in a branch's name, and no id has a `+`.
        Some(id) if id.contains("..") || id.ends_with('.') || id.ends_with(".lock") => {
            format!("fanwave/{run}-{}", id.replace('.', "+"))
        }
        Some(id) => format!("fanwave/{run}-{id}"),
    }
}

/// Whether two names are one, however their paths are spelt.
pub fn same(a: &str, b: &str) -> bool {
    a == b || relative_path(a).is_some_and(|path| Some(path) == relative_path(b))
}

/// Whether a model unit's input is words about something, or an address, and not a file's name.
pub fn is_description(name: &str) -> bool {
    let words: Vec<&str> = name.split_whitespace().collect();
    let is_extension = |end: &str| {
        (1..=5).contains(&end.len())
            && end.chars().all(|c| c.is_ascii_alphanumeric())
            && end.contains(char::is_alphabetic)
    };
    let has_extension = name.rsplit_once('.').is_some_and(|(_, end)| is_extension(end));
    name.contains("://") || (words.len() > 1 && !words[0].contains('/') && !has_extension)
}

/// The rest of `path` if it lies strictly inside `folder`.
pub fn inside<'a>(path: &'a str, folder: &str) -> Option<&'a str> {
    if folder == WHOLE_FOLDER {
        return (path != WHOLE_FOLDER).then_some(path);
    }
    path.strip_prefix(folder)?.strip_prefix('/')
}

/// The folders that hold `path`, innermost first.
pub(crate) fn folders_of(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at])
}

/// At most `limit` of `total` things, for a message: `a, b and 3 more`.
pub fn some<T: std::fmt::Display>(items: impl IntoIterator<Item = T>, total: usize, limit: usize) -> String {
    let named: Vec<String> = items.into_iter().take(limit).map(|item| item.to_string()).collect();
    let more = Some(total.saturating_sub(named.len())).filter(|&more| more > 0);
    named.join(", ") + &more.map(|more| format!(" and {more} more")).unwrap_or_default()
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed && word.len() <= limits::ID_BYTES)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

pub fn check_run_name(name: &str) -> Result<(), String> {
    const MOST_CHARS: usize = 200;
    if name.trim().is_empty() || name.chars().count() > MOST_CHARS {
        return Err(format!("a run's name is not blank, and has at most {MOST_CHARS} characters"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_spelt_one_way_and_cannot_leave() {
        assert_eq!(relative_path("./a//b/").unwrap(), "a/b");
        for leaving in ["/etc/passwd", "../a", "a/../../b", "a\0b"] {
            assert_eq!(relative_path(leaving), None);
        }
    }

    #[test]
    fn descriptions_are_told_from_file_names() {
        for words in ["alpha package page", "https://example.org/a.html", "release notes for v1.2"] {
            assert!(is_description(words), "{words}");
        }
        for file in ["sample.csv", "photos", "annual report.pdf", "notes/draft two"] {
            assert!(!is_description(file), "{file}");
        }
    }

    #[test]
    fn dots_are_staged_under_harmless_names() {
        assert_eq!(staged(".."), "%2E%2E");
        assert_eq!(staged("."), "%2E");
        assert_eq!(staged("-rf"), "-rf");
    }
}
