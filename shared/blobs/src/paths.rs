//! Relative paths as manifests hold them: bytes, with `/` between components. The empty path is the folder itself.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The path for a relative name, in which `.` stands for the folder itself.
pub fn of_name(name: &str) -> &[u8] {
    if name == "." { b"" } else { name.as_bytes() }
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    let separator: &[u8] = if folder.is_empty() || name.is_empty() { b"" } else { b"/" };
    [folder, separator, name].concat()
}

/// The folder that holds `path`, and the last component.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(cut) => (&path[..cut], &path[cut + 1..]),
        None => (b"", path),
    }
}

/// The folders that hold `path`, innermost first, without the empty path.
pub fn folders_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).rev().filter(|&at| path[at] == b'/').map(|cut| &path[..cut])
}

/// Whether `path`, or a folder that holds it, is one of some paths.
pub fn is_at_or_inside(path: &[u8], is_one: impl Fn(&[u8]) -> bool) -> bool {
    is_one(path) || folders_above(path).any(is_one)
}

/// The rest of `path`, if it is `folder` or lies inside that.
pub fn strip<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix(b"/") }
}

/// In sorted order, the paths inside `folder`, which must not be empty.
pub fn inside(folder: &[u8]) -> Range<Vec<u8>> {
    [folder, b"/"].concat()..[folder, &[b'/' + 1]].concat()
}

/// A file's path without its last extension.
pub fn without_extension(path: &[u8]) -> &[u8] {
    let (_, name) = split(path);
    match name.iter().rposition(|&byte| byte == b'.') {
        Some(dot) if dot > 0 => &path[..path.len() - name.len() + dot],
        _ => path,
    }
}

/// Each stem that `path` shares with others: `d/a.bam.bai` has `d/a`, `d/a.bam` and all of itself.
pub fn stems(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(path), |&longer| Some(without_extension(longer)).filter(|&stem| stem != longer))
}

pub fn under(root: &Path, path: &[u8]) -> PathBuf {
    if path.is_empty() { root.into() } else { root.join(OsStr::from_bytes(path)) }
}

/// The inverse of [`under`].
pub fn relative<'a>(path: &'a Path, root: &Path) -> Option<&'a [u8]> {
    Some(path.strip_prefix(root).ok()?.as_os_str().as_bytes())
}

pub(crate) fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b"."))
}
