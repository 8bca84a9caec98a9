//! The `{ok, reason}` or the question that a model ends with, and what follows from it.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::attempt::stage::StagedJob;
use crate::task::{FailureKind, Incomplete, failed};
use crate::worktree::Worktree;

const REASON_CHARS: usize = 1000;
/// A review's reasons are what its units go on from.
pub const REVIEW_CHARS: usize = 3000;
/// How many opening braces are tried, from the end of a message, for one that starts an object.
const BRACES_TRIED: usize = 200;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Verdict {
    pub ok: bool,
    pub reason: Option<String>,
    /// Which task of a group it is about. Absent for all of them.
    pub task: Option<String>,
    /// A writer's commit message. Like the next, it is passed over if it has another form.
    #[serde(default)]
    commit: Value,
    /// The units that a review's no is about.
    #[serde(default)]
    units: Value,
}

/// `who` completes "… says no".
pub fn decide(staged: &StagedJob<'_>, verdict: Option<&Verdict>, who: &str) -> Result<(), Incomplete> {
    if let Some(message) = verdict.and_then(|verdict| verdict.commit.as_str()).filter(|text| !text.trim().is_empty()) {
        staged.draft().notes_mut().message = Some(message.into());
    }
    match verdict {
        Some(Verdict { ok: true, .. }) => Ok(()),
        Some(no) => {
            let reviewed = staged.job().reviews();
            let most = if reviewed.is_empty() { REASON_CHARS } else { REVIEW_CHARS };
            let reason = no.reason.as_deref().unwrap_or("it gave no reason");
            Err(failed(FailureKind::Verdict, format!("{who} says no: {reason:.most$}")).about(no.faulted(reviewed)))
        }
        None if can_do_without(staged) => {
            staged.attempt().note(&format!("{who} gave no verdict, so its `check` decides"));
            Ok(())
        }
        None => Err(failed(FailureKind::Verdict, format!("{who} gave no verdict"))),
    }
}

/// A writer's `check` may well pass on a tree in which nothing has been done.
fn can_do_without(staged: &StagedJob<'_>) -> bool {
    let job = staged.job();
    let tree = staged.worktree().filter(|_| job.procedure.is_writer());
    let has_changes = || staged.enclosure().within(staged.folders(), || tree.map(Worktree::has_changes));
    !job.procedure.check.is_empty()
        && job.brief().is_some_and(|brief| !brief.is_a_verdict())
        && match has_changes() {
            Ok(Some(changed)) => changed.unwrap_or_default(),
            Ok(None) => !job.procedure.outputs.is_empty(),
            Err(_) => false,
        }
}

/// The question that a message ends with, if the job may ask one.
pub fn question(staged: &StagedJob<'_>, message: &str) -> Option<String> {
    let (_, ending) =
        split_last::<Value>(message).filter(|_| staged.job().brief().is_some_and(|brief| brief.may_ask))?;
    let question =
        ending["question"].as_str().map(str::trim).filter(|text| !text.is_empty() && ending["ok"] != true)?;
    Some(format!("{question:.REVIEW_CHARS$}"))
}

impl Verdict {
    /// Those of `reviewed` that it names, or else all.
    fn faulted(&self, reviewed: &[String]) -> Vec<String> {
        let is_named =
            |unit: &&String| self.units.as_array().is_some_and(|named| named.iter().any(|name| name == *unit));
        let named: Vec<String> = reviewed.iter().filter(is_named).cloned().collect();
        if named.is_empty() { reviewed.into() } else { named }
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
