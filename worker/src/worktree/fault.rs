//! Why a worktree cannot be made, or its changes cannot be kept.

use std::io;

use fanwave_plan::names;

use super::merging::Conflict;
use crate::task::{FailureKind, Incomplete, failed, failed_by};

const PATHS_NAMED: usize = 5;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Git(#[from] io::Error),
    #[error("{0}")]
    Conflict(Conflict),
    #[error("{0} still has the markers of a conflict")]
    Unresolved(String),
    #[error("it changed {0}, outside its `paths`")]
    Outside(String),
    #[error("it wrote a key into {0:?}, so its changes are not kept")]
    HoldsKey(String),
    #[error("it wrote {path}, which {obstacle}")]
    Filtered { path: String, obstacle: String },
    #[error("it changed the submodule {submodule} ({changed}); only a run with that submodule as --repo can do so")]
    Submodule { submodule: String, changed: String },
    #[error("it made {0} a git repository, whose files a commit would leave out; have it remove {0}/.git")]
    InnerRepository(String),
}

impl From<Fault> for Incomplete {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Git(error) => failed_by(FailureKind::CouldNotStart)(error),
            Fault::Conflict(conflict) => failed(FailureKind::Merge, conflict.to_string()).about(conflict.units()),
            Fault::Unresolved(_) => failed(FailureKind::Merge, fault.to_string()),
            Fault::Outside(_) | Fault::Filtered { .. } | Fault::Submodule { .. } | Fault::InnerRepository(_) => {
                failed(FailureKind::Paths, fault.to_string())
            }
            Fault::HoldsKey(_) => failed(FailureKind::BadOutput, fault.to_string()),
        }
    }
}

/// The first few paths, and how many more there are.
pub fn some(paths: &[String]) -> String {
    names::some(paths, paths.len(), PATHS_NAMED)
}
