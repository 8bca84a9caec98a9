//! Ids, the paths that name inputs and outputs, and near misses between names.

use std::borrow::Cow;

use crate::{Name, limits};

/// The name of an input that is the map's whole folder.
pub const WHOLE_FOLDER: &str = ".";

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

/// Where an output is staged. A name that is no safe path, such as the id `..`, is escaped.
pub fn staged(name: &str) -> Cow<'_, str> {
    match relative_path(name) {
        Some(path) if path == name && path != WHOLE_FOLDER => Cow::Borrowed(name),
        _ => name.replace('%', "%25").replace('/', "%2F").replace('.', "%2E").replace('\0', "%00").into(),
    }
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
    fn dots_are_staged_under_harmless_names() {
        assert_eq!(staged(".."), "%2E%2E");
        assert_eq!(staged("."), "%2E");
        assert_eq!(staged("-rf"), "-rf");
    }
}
