//! What a program takes a word of its command for: an argument, or code.

const SHELLS: &[&str] = &["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "yash", "rbash"];
/// These hand all their words to a shell.
const RELAYS: &[&str] = &["ssh", "eval", "watch", "parallel"];
/// These, and the shell's own keywords, run a command that stands among their words.
const WRAPPERS: &[&str] = &[
    "env", "timeout", "nice", "ionice", "taskset", "stdbuf", "nohup", "setsid", "time", "sudo", "xargs", "find",
    "exec", "command", "builtin", "sshpass", "srun", "if", "then", "elif", "else", "while", "until", "do", "!", "{",
];
/// An interpreter's options that take the next word for their value.
const OPTIONS_WITH_VALUES: &[&str] = &["-W", "-X", "-I", "-r", "--require", "--import", "-d", "-l", "-t"];
/// These hand the word after `-c` to a shell of another syntax, or with other variables.
const RELAYS_OF_ONE_WORD: &[&str] = &["fish", "csh", "tcsh", "su", "runuser", "sg", "flock", "script"];
/// Each with the options that take a program's text.
const INTERPRETERS: &[(&str, &[&str])] = &[
    ("python", &["c"]),
    ("pypy", &["c"]),
    ("perl", &["e", "E"]),
    ("ruby", &["e"]),
    ("node", &["e", "p", "--eval", "--print"]),
    ("Rscript", &["e"]),
    ("R", &["e"]),
    ("julia", &["e", "E", "--eval"]),
    ("lua", &["e"]),
    ("php", &["r"]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Argument,
    /// The script of a POSIX shell, which can refer to a variable.
    Script,
    /// Text for a shell that cannot be given a variable.
    RelayedShell,
    /// A program in another language.
    Code,
}

/// `/usr/bin/python3.12` gives `python`.
fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&program(word)) || (word.starts_with('$') && (word.contains("SHELL") || word.contains("BASH")))
}

/// Whether a word after these could be a program, and is not just an argument, as in `train.py eval`.
fn could_be_program(before: &[&str]) -> bool {
    before.iter().find(|word| !word.contains('=')).is_none_or(|first| WRAPPERS.contains(&program(first)))
}

fn are_options(words: &[&str]) -> bool {
    let is_value = |position: usize| position > 0 && OPTIONS_WITH_VALUES.contains(&words[position - 1]);
    words.iter().enumerate().all(|(position, word)| word.starts_with('-') || is_value(position))
}

/// Whether `word` is the long option `option`, or short options of which that letter is the last.
fn is_option(word: &str, option: &str) -> bool {
    match word.strip_prefix('-') {
        Some(letters) if !letters.starts_with('-') => letters.ends_with(option),
        Some(_) => word == option,
        None => false,
    }
}

/// Whether the next word after these options of a shell's is the script of `-c`.
fn script_follows(options: &[&str]) -> bool {
    let (mut has_c, mut words) = (false, options.iter());
    while let Some(word) = words.next() {
        let Some(letters) = word.strip_prefix(['-', '+']) else { return false };
        let is_short = !letters.starts_with('-');
        has_c |= is_short && letters.contains('c');
        let takes_value = (is_short && letters.contains(['o', 'O'])) || ["--rcfile", "--init-file"].contains(word);
        if takes_value && words.next().is_none() {
            return false;
        }
    }
    has_c
}

impl Role {
    /// How far before a word its program is looked for, which keeps a very long command cheap to read.
    pub const WORDS_LOOKED_AT: usize = 64;

    /// Of the word that follows `before`. The program may come after wrappers such as `env` and `timeout`.
    pub fn after(before: &[&str]) -> Self {
        let last = before.last().copied().unwrap_or_default();
        for (position, name) in before.iter().map(|word| program(word)).enumerate() {
            let takes_code = |(known, options): &(&str, &[&str])| {
                *known == name && options.iter().any(|option| is_option(last, option))
            };
            if (RELAYS.contains(&name) && could_be_program(&before[..position]))
                || (RELAYS_OF_ONE_WORD.contains(&name) && (is_option(last, "c") || last == "--command"))
            {
                return Self::RelayedShell;
            } else if (is_shell(before[position]) && script_follows(&before[position + 1..]))
                || (name == "trap"
                    && could_be_program(&before[..position])
                    && matches!(before[position + 1..], [] | ["--"]))
            {
                return Self::Script;
            } else if INTERPRETERS.iter().any(takes_code) && are_options(&before[position + 1..]) {
                return Self::Code;
            }
        }
        Self::Argument
    }

    /// Whether the roles of the words after this one depend on it.
    pub fn is_decided_by(word: &str) -> bool {
        let interpreters = INTERPRETERS.iter().map(|(name, _)| name);
        let mut known = [SHELLS, RELAYS, WRAPPERS, RELAYS_OF_ONE_WORD].into_iter().flatten().chain(interpreters);
        known.any(|name| *name == program(word))
    }

    /// Of a here-document that goes to this command.
    pub fn of_input(command: &[&str]) -> Self {
        let mut names = command.iter().map(|word| program(word));
        if names.clone().any(|name| SHELLS.contains(&name) || RELAYS.contains(&name)) {
            Self::RelayedShell
        } else if names.any(|name| INTERPRETERS.iter().any(|(known, _)| *known == name)) {
            Self::Code
        } else {
            Self::Argument
        }
    }

    /// Where a value must be pasted into code, it may hold only characters that no language acts on.
    pub fn first_active(self, value: &str) -> Option<char> {
        let is_inert = |c: char| match self {
            Self::Argument | Self::Script => true,
            Self::Code if c == ' ' => true,
            Self::RelayedShell | Self::Code => c.is_alphanumeric() || "_./,=+@:-".contains(c),
        };
        value.chars().find(|&c| !is_inert(c))
    }

    /// Of an item's value.
    pub fn check(self, value: &str) -> Result<(), String> {
        match self.first_active(value) {
            None => Ok(()),
            Some(c) => Err(format!(
                "{value:.200?} has a {c:?}, and its placeholder stands in text that is run as code; \
                 pass the item as an argument of its own, or read the variable FANWAVE_ITEM"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_found_behind_wrappers_and_options() {
        let role = |line: &str| Role::after(&line.split(' ').collect::<Vec<_>>());
        for line in [
            "sh -c",
            "/bin/bash -euo pipefail -c",
            "env A=1 timeout 5 zsh -lc",
            "busybox sh -c --",
            "${SHELL:-sh} -c",
            "trap",
        ] {
            assert_eq!(role(line), Role::Script, "{line}");
        }
        for line in [
            "sh -c script",
            "sh job.sh -c",
            "gcc -c",
            "$CC -c",
            "python3 train.py eval",
            "rsync -e ssh",
            "bash -o",
            "python3 train.py -c",
        ] {
            assert_eq!(role(line), Role::Argument, "{line}");
        }
        assert_eq!(
            [role("python3.12 -W ignore -uc"), role("A=1 timeout 5 ssh host ls")],
            [Role::Code, Role::RelayedShell]
        );
    }
}
