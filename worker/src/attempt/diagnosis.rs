//! Why a program did not start. The kernel says "no such file" for most of the causes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::process::{first_bytes, is_runnable};

/// How many words of a script are looked at.
const WORDS: usize = 200;

/// Where a command's programs are looked for.
pub struct Search<'a> {
    folder: &'a Path,
    path: OsString,
}

impl<'a> Search<'a> {
    pub fn new(folder: &'a Path, path: OsString) -> Self {
        Self { folder, path }
    }

    fn find(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return Some(self.folder.join(program)).filter(|file| file.exists());
        }
        let candidates: Vec<_> =
            std::env::split_paths(&self.path).map(|folder| self.folder.join(folder).join(program)).collect();
        candidates.iter().find(|file| is_runnable(file)).or(candidates.iter().find(|file| file.is_file())).cloned()
    }

    /// Completes a sentence that starts with the program's name.
    pub fn fault_of(&self, program: &str) -> Option<String> {
        let Some(file) = self.find(program) else { return Some(self.absence_of(program)) };
        if file.is_dir() {
            return Some("is a folder".into());
        } else if !is_runnable(&file) {
            return Some("has no run bit; `chmod +x` gives it one".into());
        }
        self.fault_of_first_line(&first_bytes(&file).ok()?)
    }

    fn absence_of(&self, program: &str) -> String {
        let in_folder = self.folder.join(program);
        if in_folder.is_symlink() && !in_folder.exists() {
            "is a link to a file that this worker does not have".into()
        } else if program.starts_with('/') {
            "is not on this worker".into()
        } else if program.contains('/') {
            "is not in the unit's folder, which holds only its inputs".into()
        } else if in_folder.is_file() {
            format!("is not on PATH; the file in the unit's folder is ./{program}")
        } else {
            format!("is not on this worker's PATH, which is {:.500}", self.path.to_string_lossy())
        }
    }

    fn fault_of_first_line(&self, start: &[u8]) -> Option<String> {
        let line = String::from_utf8_lossy(start.split(|&byte| byte == b'\n').next()?);
        if line.starts_with("\u{feff}#!") {
            return Some("has a byte-order mark before its #! line; save it as plain UTF-8".into());
        }
        let line = line.strip_prefix("#!")?;
        if line.ends_with('\r') {
            return Some("has Windows line ends (CRLF), so its #! line names no interpreter; save it with LF".into());
        }
        let mut words = line.split_whitespace();
        let first = words.next()?;
        let by_env =
            words.find(|word| !word.starts_with('-') && !word.contains('=')).filter(|_| first.ends_with("/env"));
        let missing = [first].into_iter().chain(by_env).find(|interpreter| self.find(interpreter).is_none())?;
        Some(format!("names the interpreter {missing:?} in its #! line, which this worker does not have"))
    }

    /// For a program that the kernel refused, with the kernel's words.
    pub fn why_refused(&self, program: &str, error: &str) -> String {
        let is_binary =
            || self.find(program).and_then(|file| first_bytes(&file).ok()).is_some_and(|start| start.contains(&0));
        match self.fault_of(program) {
            Some(fault) => format!("it {fault}"),
            None if error.contains("No such file") && is_binary() => {
                "it was built for another system, whose loader this worker does not have".into()
            }
            None if error.contains("Exec format") => {
                format!("it is not a program for this worker's {}", std::env::consts::ARCH)
            }
            None if error.contains("too long") => {
                "its arguments and variables are more than this worker's `ulimit -s` allows".into()
            }
            None => error.into(),
        }
    }

    /// For a command that exited as a shell does when it cannot start a program: the first of the
    /// scripts that it names with something wrong.
    pub fn faulty_script(&self, argv: &[String]) -> Option<String> {
        let words = argv.iter().flat_map(|word| word.split(|c: char| c.is_whitespace() || ";&|()'\"".contains(c)));
        words.filter(|word| !word.is_empty()).take(WORDS).find_map(|word| {
            let file = self.folder.join(word);
            let is_script = file.is_file() && first_bytes(&file).is_ok_and(|start| start.starts_with(b"#!"));
            let fault = match is_script {
                true if word.contains('/') => self.fault_of(word),
                true => self.fault_of_first_line(&first_bytes(&file).ok()?),
                false => None,
            };
            fault.map(|fault| format!("{word:?} {fault}"))
        })
    }
}
