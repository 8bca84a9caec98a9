//! Codex.

use fanwave_plan::Effort;
use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};
use serde_json::Value;

use super::invocation::{Invocation, Terms, Walls};
use super::session::{Session, words};
use crate::runners::Shortage;

/// Its own sandbox needs mounts, which a confined process cannot make, so there it is left off.
pub fn start(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["exec", "--json", "--skip-git-repo-check"]);
    call.add(terms.delegates.then_some("--ephemeral"));
    match terms.walls {
        _ if terms.bypass_permissions => call.add(["--dangerously-bypass-approvals-and-sandbox"]),
        Walls::Fanwaves => call.add(["--sandbox=danger-full-access"]),
        Walls::Unwanted => call.add(["--sandbox=workspace-write"]),
        Walls::Lacking => call.add(["--sandbox=workspace-write", "--disable=shell_tool"]),
    }
    terms.folders.iter().for_each(|folder| call.option("--add-dir", Some(folder.display())));
    call.option("--config=model_reasoning_effort", Some(terms.effort.min(Effort::Xhigh)));
    call.option("--config=web_search", Some(if terms.web { "live" } else { "disabled" }));
    // A login shell would set a `PATH` of its own, without the unit's environment.
    call.add(["--config=allow_login_shell=false"]);
    // Its `exclude` would replace the owner's own list, so each is emptied instead.
    for name in terms.hidden_from_shell {
        call.add([format!("--config=shell_environment_policy.set.{name}=\"\"").as_str()]);
    }
    if let Some(resumed) = &terms.resumed {
        // It would otherwise go on in the folder that the session began in.
        call.option("--cd", Some(terms.folder.display()));
        call.resume = vec!["resume".into(), resumed.session.into()];
    }
}

pub fn hear(event: &Value, session: &mut Session) -> String {
    let item = &event["item"];
    session.is_named(&event["thread_id"]);
    match (words(&event["type"]), words(&item["type"])) {
        ("item.completed", "agent_message") => session.says(&item["text"]),
        ("item.completed", "command_execution") if item["status"] == "declined" => session.is_denied("a command"),
        ("item.started", "command_execution") => session.uses(&"shell".into(), &item["command"]),
        ("item.completed", "file_change") => item["changes"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|change| session.uses(&change["kind"], change))
            .collect(),
        ("turn.completed", _) => {
            session.counts_earlier();
            session.count(&event["usage"], &["/input_tokens"], &["/output_tokens"]);
            String::new()
        }
        ("turn.started", _) => session.has_read_settings(),
        ("turn.failed", _) => {
            let why = words(&event["error"]["message"]);
            let limit = end_of_limit(why, &ZonedDateTime::now()).map(Shortage::until);
            session.fails(why, limit.or_else(|| Shortage::in_words(why)).into())
        }
        ("error", _) => format!("{}\n", words(&event["message"])),
        _ => String::new(),
    }
}

/// A plan's limit ends "try again at 3:05 PM." or "try again at Jan 5th, 2027 3:05 PM.", in local time.
fn end_of_limit(message: &str, now: &ZonedDateTime) -> Option<jiff::Timestamp> {
    let (_, when) = message.split_once("ry again at ")?;
    let when = when.trim().trim_end_matches('.');
    let minute = match when.split_once(',') {
        Some((day, rest)) => {
            let day = day.trim_end_matches(char::is_alphabetic);
            DateTime::strptime("%b %d %Y %I:%M %p", format!("{day}{rest}")).ok()?
        }
        None => now.date().to_datetime(Time::strptime("%I:%M %p", when).ok()?),
    };
    // The seconds are left out, so the limit may last to the end of that minute.
    let start = minute.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp();
    start.checked_add(jiff::SignedDuration::from_mins(1)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_limit_is_read_with_and_without_its_day() {
        let now: ZonedDateTime = "2027-01-04T13:00:00+01:00[+01:00]".parse().unwrap();
        let end = |message| end_of_limit(message, &now).map(|end| end.to_string());
        assert_eq!(end("Try again at 3:05 PM.").unwrap(), "2027-01-04T14:06:00Z");
        assert_eq!(end("Buy credits or try again at Jan 5th, 2027 12:59 AM.").unwrap(), "2027-01-05T00:00:00Z");
        assert_eq!(end("Try again at your leisure."), None);
    }
}
