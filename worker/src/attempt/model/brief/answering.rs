//! The part of a brief that says how to answer.

use std::path::Path;

use serde_json::Value;

use super::{Briefing, label, section};
use crate::attempt::invoker::SUB_PLAN;

/// This is not valid JSON, so an agent that repeats its brief does not give a verdict by doing so.
const VERDICT: &str = r#"{"ok": true or false, "reason": "one sentence"}"#;
const HONESTY: &str = "`ok` is true only if the work is done and what must hold does hold. If it does not, say so: other work is built on your word.";
/// For a unit with no `verify`, where a small model would take `ok` for a question about the subject.
const HONESTY_OF_PLAIN_WORK: &str = "`ok` is about your own work, not its subject. If you could not do it, say so: other work is built on your word. Otherwise end with `\"ok\": true`.";

const SUB_PLAN_FORM: &str = r#"It is JSON: {"units": [{"id": "a", "prompt": "...", "inputs": [...], "outputs": [...]}]}. An input is one of yours or another unit's output, and some unit must make each of your outputs. A unit that changes the repository lists its relative `paths`."#;
const DEEPER_FOLDER: &str = "It is a folder with numbered sub-plans such as `01-name.md`, and a `readme.md` with the table `| Sub-Plan | Depends On | Status |`, in which each status is pending.";

const FAULTED: &str = "With a no, list in `units` the ids of those that must change. The others are not done again.";
const COMMIT: &str = "`commit` is the message for all of your changes, in the style of the repository's own.";
const QUESTION: &str = r#"Only if you cannot go on without a person's decision, end instead with {"question": "your question"}. Your files are kept, and you go on once it is answered."#;
const NO_QUESTIONS: &str = "Nobody is there to answer questions.";

impl Briefing<'_> {
    pub(super) fn about_verdict(&self) -> String {
        let (is_writer, reviewed) = (self.procedure().is_writer(), self.job.reviews());
        let mut form = VERDICT.trim_end_matches('}').to_owned();
        if !reviewed.is_empty() {
            form = form.replace("one sentence", "with a no, all that must change");
        }
        let mut lines =
            vec![if reviewed.is_empty() { HONESTY } else { "`ok` is true only if you accept the work as it is." }];
        for (applies, field, meaning) in [
            (is_writer, r#", "commit": "a commit message""#, COMMIT),
            (reviewed.len() > 1, r#", "units": [ids]"#, FAULTED),
        ] {
            if applies {
                form += field;
                lines.push(meaning);
            }
        }
        lines.push(if self.brief().may_ask { QUESTION } else { NO_QUESTIONS });
        format!(
            "## Your verdict\n\nEnd your last message with this JSON, and nothing after it:\n\n{form}}}\n\n{}\n",
            lines.join("\n")
        )
    }

    /// For a session that has ended without one.
    pub fn asking_for_verdict(&self) -> String {
        format!(
            "Your last message did not end with your verdict. Give that now, and do no more work.\n\n{}",
            self.about_verdict()
        )
    }

    pub(super) fn about_sub_plans(&self, from: &Path) -> String {
        let form = match self.procedure().outputs.first() {
            Some(output) if output.ends_with(fanwave_plan::RESULT_SUFFIX) => DEEPER_FOLDER,
            _ => SUB_PLAN_FORM,
        };
        let offer = format!(
            "Only then, write no outputs, and write a plan for others to {}, which is $FANWAVE_SUBPLAN. {form}",
            self.place(SUB_PLAN, from)
        );
        let mut out = String::new();
        section(&mut out, "If it is too much for one session", self.job.may_decompose.then_some(offer));
        out
    }

    /// An endpoint is offered a sub-plan only where the map's author has one in mind.
    pub fn may_reply_with_sub_plan(&self) -> bool {
        self.job.may_decompose && self.brief().prompt.contains("FANWAVE_SUBPLAN")
    }

    /// How an endpoint is asked to answer.
    pub fn reply_format(&self, schema: &Value) -> String {
        let outputs = if self.procedure().outputs.is_empty() {
            ""
        } else {
            " Put the whole content of each output under its name in `outputs`."
        };
        let sub_plan = if self.may_reply_with_sub_plan() {
            format!(" Or put a plan under `subplan` in their place. {SUB_PLAN_FORM}")
        } else {
            String::new()
        };
        let faulted = if self.job.reviews().len() > 1 { format!(" {FAULTED}") } else { String::new() };
        let is_a_test = self.brief().is_a_verdict() || !self.brief().verify.is_empty();
        let honesty = if is_a_test { HONESTY } else { HONESTY_OF_PLAIN_WORK };
        format!(
            "## Your reply\n\nReply with one JSON object and nothing else.{outputs}{sub_plan}{faulted} It must satisfy this schema:\n\n{schema}\n\n{honesty}\n"
        )
    }
}

pub fn for_group(tasks: &[Briefing<'_>], from: &Path) -> String {
    let briefs: String = tasks
        .iter()
        .map(|task| format!("---\n\nTask `{}`\n\n{}", label(task.job.assignment), task.with_files(from)))
        .collect();
    format!(
        "# {} tasks\n\nThese tasks do not depend on each other. Delegate each to a subagent of its own, all at once, and pass on \
         its whole section below. Wait for all of them.\n\n{briefs}---\n\n## Your verdicts\n\nEnd your last message with one line \
         of JSON for each task, and nothing after them:\n\n{{\"task\": \"its name\", {}\n\n{HONESTY} {NO_QUESTIONS}\n",
        tasks.len(),
        &VERDICT[1..],
    )
}
