//! The `{ok, reason}` that a model ends with.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::task::{FailureKind, Incomplete, failed};

const REASON_CHARS: usize = 1000;
/// How many opening braces are tried, from the end of a message, for one that starts an object.
const BRACES_TRIED: usize = 200;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Verdict {
    pub ok: bool,
    pub reason: Option<String>,
    /// Which task of a group it is about. Absent for all of them.
    pub task: Option<String>,
}

impl Verdict {
    /// `who` completes "… says no".
    pub fn accept(verdict: Option<&Self>, who: &str) -> Result<(), Incomplete> {
        match verdict {
            Some(Self { ok: true, .. }) => Ok(()),
            Some(Self { reason, .. }) => Err(failed(
                FailureKind::Verdict,
                format!("{who} says no: {:.REASON_CHARS$}", reason.as_deref().unwrap_or("it gave no reason")),
            )),
            None => Err(failed(FailureKind::Verdict, format!("{who} gave no verdict"))),
        }
    }

    /// The verdicts that a message ends with, last first. One that is followed by more words may be a quotation.
    pub fn ending(mut message: &str) -> Vec<Self> {
        let mut verdicts = Vec::new();
        while let Some((before, verdict)) = split_last(message) {
            verdicts.push(verdict);
            message = before;
        }
        verdicts
    }

    /// The one about `task`, or else the one about all.
    pub fn about<'a>(task: &str, verdicts: &'a [Self]) -> Option<&'a Self> {
        verdicts
            .iter()
            .find(|verdict| verdict.task.as_deref() == Some(task))
            .or(verdicts.iter().find(|verdict| verdict.task.is_none()))
    }
}

/// The JSON object that `text` ends with, in a code fence or not, and the text before it.
fn split_last<T: DeserializeOwned>(text: &str) -> Option<(&str, T)> {
    let is_framing = |character: char| character.is_whitespace() || character == '`';
    let text = text.trim_end_matches(is_framing);
    let text = text.strip_suffix("```json").map_or(text, |before| before.trim_end_matches(is_framing));
    text.rmatch_indices('{')
        .take(BRACES_TRIED)
        .find_map(|(at, _)| Some((&text[..at], serde_json::from_str(&text[at..]).ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_verdicts_at_the_very_end_count() {
        let oks = |message: &str| Verdict::ending(message).iter().map(|verdict| verdict.ok).collect::<Vec<_>>();
        assert_eq!(oks("Done.\n```json\n{\"ok\": true, \"reason\": \"a {b}\"}\n```\n"), [true]);
        assert_eq!(oks("{\"task\": \"a\", \"ok\": true}\n{\"task\": \"b\", \"ok\": false}"), [false, true]);
        assert!(oks("The server said {\"ok\": true}, but I could not go on.").is_empty());
        assert!(oks("{\"ok\": \"yes\"}").is_empty());
    }
}
