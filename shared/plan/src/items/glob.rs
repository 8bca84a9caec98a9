//! Patterns that pick items from among files.

use globset::{GlobBuilder, GlobMatcher};

use crate::{Name, names};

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

    /// The item that the file at `path` is, if it is a match.
    pub fn item_at(&self, path: &[u8]) -> Result<Option<Name>, String> {
        let shown = String::from_utf8_lossy(path);
        if !self.matches(&shown) {
            return Ok(None);
        }
        let name = str::from_utf8(path).map_err(|_| format!("the name of {shown:?} is not UTF-8"))?;
        // A command would take such a name for an option.
        Ok(Some(if name.starts_with('-') { format!("./{name}").into() } else { name.into() }))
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
