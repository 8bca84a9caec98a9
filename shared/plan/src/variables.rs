//! The variables of a unit: which are fanwave's own, and what `$NAME` means in a value of `env`.

/// Whether fanwave sets this variable for each attempt, whatever the unit or the worker's owner says.
pub fn is_fanwaves(name: &str) -> bool {
    const OWN: &[&str] = &[
        "ATTEMPT",
        "BASE",
        "CACHE",
        "CHECKPOINT",
        "CPUS",
        "ENV",
        "FAILED_ITEMS",
        "GPUS",
        "IO",
        "REPORT",
        "RUN",
        "SUBPLAN",
        "UNIT",
        "WORKER",
    ];
    match name.strip_prefix("FANWAVE_") {
        Some(rest) => OWN.contains(&rest) || ["ITEM", "FIELD_", "GPU_"].iter().any(|start| rest.starts_with(start)),
        None => ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "PWD", "TRACEPARENT"].contains(&name),
    }
}

/// Completes a sentence that starts with the name of such a variable.
pub fn why_overridden(name: &str) -> &'static str {
    match name {
        "CUDA_VISIBLE_DEVICES" => {
            "is ignored, as fanwave sets it to the GPUs that a unit books; ask for those in `needs`"
        }
        _ => "is ignored, as fanwave sets it for each attempt",
    }
}

/// Whether a variable describes only the terminal or the login, and so cannot change a result.
pub fn describes_terminal(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "_",
        "COLORTERM",
        "COLUMNS",
        "GPG_TTY",
        "LINES",
        "LS_COLORS",
        "OLDPWD",
        "PS1",
        "SHLVL",
        "SSH_AUTH_SOCK",
        "SSH_CLIENT",
        "SSH_CONNECTION",
        "SSH_TTY",
        "STY",
        "TERM",
        "TERM_PROGRAM",
        "TERM_PROGRAM_VERSION",
        "TERM_SESSION_ID",
        "TMUX",
        "TMUX_PANE",
        "WINDOW",
        "WINDOWID",
        "XDG_SESSION_ID",
    ];
    NAMES.contains(&name)
}

/// Gives a variable's value. The flag says that the text does without one if there is none.
pub type LookUp<'a> = dyn FnMut(&str, bool) -> Option<String> + 'a;

/// A value as a shell reads it in an assignment: `$NAME`, `${NAME}`, `${NAME:-default}`,
/// `${NAME:+text}`, and `~` at its start or after a colon. `\$` is a dollar sign. No command is run.
pub fn expand(value: &str, look_up: &mut LookUp<'_>) -> String {
    let (mut expanded, mut rest) = (String::new(), value);
    while let Some(c) = rest.chars().next() {
        let starts_path = rest.len() == value.len() || value[..value.len() - rest.len()].ends_with(':');
        let after = &rest[c.len_utf8()..];
        let replaced = match c {
            '\\' if after.starts_with('$') => Some(("$".to_owned(), &after[1..])),
            '$' => reference(after, look_up),
            '~' if starts_path && (after.is_empty() || after.starts_with(['/', ':'])) => {
                look_up("HOME", true).map(|home| (home, after))
            }
            _ => None,
        };
        let (text, next) = replaced.unwrap_or_else(|| (c.into(), after));
        expanded.push_str(&text);
        rest = next;
    }
    expanded
}

/// The value that expands to `text` itself.
pub(crate) fn escape(text: &str) -> String {
    // A tilde has no escape, but it is plain text after a reference, and this one gives nothing.
    text.replace('$', r"\$").replace('~', "${PWD:+}~")
}

fn split_name(text: &str) -> Option<(&str, &str)> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    (end > 0 && !text.starts_with(|c: char| c.is_ascii_digit())).then(|| text.split_at(end))
}

/// The value of the reference that `text` starts with after its `$`, and what follows it.
fn reference<'t>(text: &'t str, look_up: &mut LookUp<'_>) -> Option<(String, &'t str)> {
    let Some(braced) = text.strip_prefix('{') else {
        let (name, rest) = split_name(text)?;
        return Some((look_up(name, false).unwrap_or_default(), rest));
    };
    let end = closing_brace(braced)?;
    let ((name, operator), rest) = (split_name(&braced[..end])?, &braced[end + 1..]);
    if operator.is_empty() {
        return Some((look_up(name, false).unwrap_or_default(), rest));
    }
    let empty_is_unset = operator.starts_with(':');
    let found = look_up(name, true).filter(|value| !(empty_is_unset && value.is_empty()));
    let value = match (operator.strip_prefix(':').unwrap_or(operator).split_at_checked(1)?, found) {
        (("-", _), Some(value)) => value,
        (("-", text), None) | (("+", text), Some(_)) => expand(text, look_up),
        (("+", _), None) => String::new(),
        _ => return None,
    };
    Some((value, rest))
}

/// Gives up on braces that are nested deeper than anybody writes them.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'{' if depth == 8 => return None,
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some(position),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Whether `text` has `name` as a whole word, as a command that reads the variable would.
pub fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escaped_value_expands_to_itself() {
        let text = r"~/a:~:pa$word \$A ${A:-b}";
        assert_eq!(expand(&escape(text), &mut |_, _| Some("set".into())), text);
    }

    #[test]
    fn a_value_reads_as_it_does_in_a_shell() {
        let known = [("HOME", "/home/u"), ("A", "x y"), ("EMPTY", "")];
        let look_up =
            &mut |name: &str, _| known.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        for value in [
            "/opt:$A:${A}b:$Ab",
            "~/bin:~:a~/b",
            "${EMPTY:-one}${EMPTY-two}${NONE:-${A}}",
            "lib${A:+:$A}${NONE:+:$NONE}${EMPTY+set}",
            r"\$A,5$",
        ] {
            let script = format!("V={value}; printf %s \"$V\"");
            let shell = std::process::Command::new("/bin/sh").args(["-c", &script]).env_clear().envs(known).output();
            assert_eq!(expand(value, look_up).as_bytes(), shell.unwrap().stdout, "{value}");
        }
    }
}
