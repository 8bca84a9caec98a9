//! What a session of an agent is allowed, and the arguments and variables that tell it so.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fanwave_plan::Effort;

use super::session::Totals;

/// What one session is allowed and told. Every session may read and edit files in its folders.
pub struct Terms<'a> {
    pub model: Option<&'a str>,
    /// The variables that it logs in with.
    pub login_variables: &'a BTreeMap<String, String>,
    /// Those of them that its shell is not given.
    pub hidden_from_shell: &'a [String],
    pub effort: Effort,
    /// Besides the one that it starts in.
    pub folders: Vec<PathBuf>,
    pub shell: bool,
    pub walls: Walls,
    pub tmp: &'a Path,
    pub web: bool,
    pub delegates: bool,
    pub bypass_permissions: bool,
    pub tools_allowed: Option<&'a [String]>,
    pub tools_denied: &'a [String],
    pub nanodollars: Option<u64>,
    /// Where it starts.
    pub folder: &'a Path,
    pub resumed: Option<Resumed<'a>>,
}

/// An earlier session that one goes on from.
pub struct Resumed<'a> {
    pub session: &'a str,
    /// Its transcript.
    pub file: PathBuf,
    pub totals: Totals,
}

/// What keeps a session in its folders, besides the agent's own rules.
#[derive(Clone, Copy, PartialEq)]
pub enum Walls {
    /// fanwave confines it, or has put it in a container.
    Fanwaves,
    /// The worker's owner has turned that off.
    Unwanted,
    /// The kernel cannot confine it.
    Lacking,
}

#[derive(Default)]
pub struct Invocation {
    pub args: Vec<String>,
    /// A subcommand, which comes after the owner's own arguments too.
    pub resume: Vec<String>,
    pub env: Vec<(String, String)>,
    /// A file that it must find in its folder when it starts: its path there, and its text.
    pub settings: Option<(&'static str, String)>,
    /// A script that its shell runs before each command: the variable that names the file, and its text.
    pub shell_script: Option<(&'static str, String)>,
}

impl Invocation {
    pub(super) fn add<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) {
        self.args.extend(words.into_iter().map(String::from));
    }

    /// In one word, so that no value is taken for a flag.
    pub(super) fn option(&mut self, flag: &str, value: Option<impl std::fmt::Display>) {
        self.args.extend(value.map(|value| format!("{flag}={value}")));
    }

    /// `variable` names a script that the agent's shell starts with. The owner's own still runs.
    pub(super) fn unset_in_shell(&mut self, variable: &'static str, terms: &Terms<'_>) {
        let names = terms.hidden_from_shell.join(" ");
        if names.is_empty() {
            return;
        }
        let mut script = match variable {
            // A launcher of the agent that is a bash script reads this too, and must keep the key.
            "BASH_ENV" => format!("[ -z \"${{BASH_EXECUTION_STRING-}}\" ] || unset {names}\n"),
            _ => format!("unset {names}\n"),
        };
        if let Some(Ok(own)) = terms.login_variables.get(variable).map(|path| shlex::try_quote(path)) {
            script += &format!("[ ! -r {own} ] || . {own}\n");
        }
        self.shell_script = Some((variable, script));
    }
}

/// The names in the groups that are wanted.
pub(super) fn those<'a>(groups: &[(bool, &[&'a str])]) -> Vec<&'a str> {
    groups.iter().filter(|(wanted, _)| *wanted).flat_map(|(_, names)| names.iter().copied()).collect()
}
