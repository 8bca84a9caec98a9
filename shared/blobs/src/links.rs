//! Where links lead, worked out without leaving the folder that they are in.

use std::fs;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use crate::{at, paths};

/// As many links as Linux follows for one path.
pub(crate) const HOPS: usize = 40;

/// Where a link at `path` leads, if that is inside the folder. Its `..` may only lead, where they
/// climb real folders; after another link they could climb anywhere.
pub(crate) fn lexical_target(path: &[u8], target: &[u8]) -> Option<Vec<u8>> {
    let mut parts: Vec<&[u8]> = paths::components(paths::split(path).0).collect();
    let mut steps = paths::components(target).peekable();
    while steps.next_if(|step| *step == b"..").is_some() {
        parts.pop()?;
    }
    parts.extend(steps);
    (!target.starts_with(b"/") && !parts.contains(&&b".."[..])).then(|| parts.join(&b'/'))
}

/// A folder outside which nothing is read.
#[derive(Clone, Copy)]
pub struct Boundary<'a> {
    /// Where this process finds it.
    folder: &'a Path,
    /// Its real path for the programs that made its links.
    known_as: &'a Path,
}

impl<'a> Boundary<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, known_as: folder }
    }

    pub fn known_as(self, known_as: &'a Path) -> Self {
        Self { known_as, ..self }
    }

    pub fn folder(self) -> &'a Path {
        self.folder
    }

    /// What an absolute target names inside the folder.
    pub(crate) fn inner_path(self, target: &[u8]) -> Option<&[u8]> {
        paths::strip(target, self.known_as.as_os_str().as_bytes())
    }

    /// What a name stands for, as a path with no link in it. A link to something else in the folder
    /// stands for that. Any other link stands for itself, and a name that passes through one is an error.
    pub fn resolve(self, name: &[u8]) -> io::Result<Vec<u8>> {
        let (folder, last) = paths::split(name);
        let Some(folder) = self.follow(folder)? else {
            let name = String::from_utf8_lossy(name);
            let message =
                format!("{name:?} lies behind a link that leads out of its folder, and no such link is followed");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        };
        let own = paths::join(&folder, if last == b"." { b"" } else { last });
        Ok(self.follow(&own).ok().flatten().unwrap_or(own))
    }

    /// `None` if the path leaves the folder.
    fn follow(self, path: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let mut left: Vec<Vec<u8>> = paths::components(path).rev().map(Vec::from).collect();
        let (mut reached, mut hops) = (Vec::new(), 0);
        while let Some(part) = left.pop() {
            if part == b".." {
                if reached.is_empty() {
                    return Ok(None);
                }
                reached.truncate(paths::split(&reached).0.len());
                continue;
            }
            let next = paths::join(&reached, &part);
            let file = paths::under(self.folder, &next);
            if !file.symlink_metadata().map_err(at(&file))?.is_symlink() {
                reached = next;
                continue;
            }
            hops += 1;
            let target = fs::read_link(&file).map_err(at(&file))?.into_os_string().into_vec();
            let steps = match self.inner_path(&target) {
                _ if hops > HOPS => return Ok(None),
                Some(from_top) => {
                    reached.clear();
                    from_top
                }
                None if target.starts_with(b"/") => return Ok(None),
                None => &target,
            };
            left.extend(paths::components(steps).rev().map(Vec::from));
        }
        Ok(Some(reached))
    }
}
