//! A map's `worktree`: what is done to every worktree of a run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Command, Name, limits, names};

/// What is done to every worktree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct TreeRules {
    /// Runs at the root of each worktree, before the unit's own commands.
    #[serde(skip_serializing_if = "Option::is_none")]
    setup: Option<Command>,
    /// Files and folders that git ignores, and that each worktree gets from your checkout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    copy: Vec<Name>,
    /// Files that any writer may change, such as a lock file, each with the command that makes it anew after a merge.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Command>")]
    regenerate: BTreeMap<Name, Command>,
}

fn inner_path(field: &str, path: &str) -> Result<Name, String> {
    let is_inside = |path: &Name| path != names::WHOLE_FOLDER && path.split('/').all(|part| part != ".git");
    names::relative_path(path)
        .filter(is_inside)
        .ok_or_else(|| format!("{field}: {path:?} must be a relative path inside the repository"))
}

impl TreeRules {
    /// With each path spelt one way.
    pub(crate) fn checked(self) -> Result<Self, String> {
        for words in self.commands().map(Command::argv) {
            let is_blank = words.first().into_iter().chain(words.last()).all(|word| word.trim().is_empty());
            if is_blank || words == ["sh", "-c", ""] || words.iter().any(|word| word.contains('\0')) {
                return Err("a command is empty, or holds a NUL".into());
            }
        }
        if crate::json::to_string(&self).len() > limits::COMMAND_BYTES {
            return Err(format!("it is longer than the limit of {} bytes", limits::COMMAND_BYTES));
        }
        let regenerated = |(path, command): (Name, Command)| Ok((inner_path("regenerate", &path)?, command));
        Ok(Self {
            setup: self.setup,
            copy: self.copy.iter().map(|path| inner_path("copy", path)).collect::<Result<_, _>>()?,
            regenerate: self.regenerate.into_iter().map(regenerated).collect::<Result<_, String>>()?,
        })
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn setup(&self) -> Option<&Command> {
        self.setup.as_ref()
    }

    pub fn copied(&self) -> &[Name] {
        &self.copy
    }

    pub fn regenerated(&self) -> &BTreeMap<Name, Command> {
        &self.regenerate
    }

    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        self.setup.iter().chain(self.regenerate.values())
    }

    /// Whether one of a unit's `paths` names a file that writers share.
    pub(crate) fn is_shared(&self, path: &str) -> bool {
        let is_named = |shared: &Name| match path.strip_suffix(shared.as_str()) {
            Some(root) => root.is_empty() || root == "./" || (root.starts_with('/') && root.ends_with('/')),
            None => false,
        };
        self.regenerate.keys().any(is_named)
    }
}
