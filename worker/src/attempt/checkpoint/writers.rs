//! Whether a command is in the middle of writing a file of its checkpoint.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::system::{self, Opened, Processes};

/// A file that has been open for this long is a log, and would otherwise hold up every save.
const LOG_AFTER: Duration = Duration::from_secs(30);

pub struct Writers {
    /// As the command knows it.
    folder: PathBuf,
    open_since: HashMap<PathBuf, Instant>,
}

impl Writers {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self { folder, open_since: HashMap::new() }
    }

    /// `name` is a path within the folder.
    pub fn is_log(&self, name: &Path) -> bool {
        self.open_since.get(&self.folder.join(name)).is_some_and(|since| since.elapsed() >= LOG_AFTER)
    }

    /// Looks at the descendants of `root`.
    pub fn are_at_work(&mut self, root: Option<Pid>) -> bool {
        let processes = root.map(|root| Processes::scan().descendants(root)).unwrap_or_default();
        let mut open_since = HashMap::new();
        for opened in processes.into_iter().flat_map(system::opened_for_writing) {
            if let Opened::File(path) = opened
                && path.starts_with(&self.folder)
            {
                let since = self.open_since.get(&path).copied().unwrap_or_else(Instant::now);
                open_since.insert(path, since);
            }
        }
        self.open_since = open_since;
        self.open_since.values().any(|since| since.elapsed() < LOG_AFTER)
    }
}
