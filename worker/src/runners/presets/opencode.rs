//! opencode.

use serde_json::{Value, json};

use super::invocation::{Invocation, Terms};
use super::session::{Cause, Session, words};
use crate::runners::shortage::{Shortage, delay_in_headers};

pub fn start(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["run", "--format=json"]);
    call.option("--session", terms.resumed.as_ref().map(|resumed| resumed.session));
    call.unset_in_shell("BASH_ENV", terms);
    if terms.bypass_permissions {
        return call.add(["--auto"]);
    }
    let word = |allowed: bool| if allowed { "allow" } else { "deny" };
    let mut folders = json!({"*": "deny"});
    terms.folders.iter().for_each(|folder| folders[format!("{}/*", folder.display())] = "allow".into());
    let shell = word(terms.shell);
    let web = word(terms.web);
    let rules = json!({"edit": "allow", "bash": shell, "webfetch": web, "websearch": web, "task": word(terms.delegates), "external_directory": folders});
    call.env.push(("OPENCODE_PERMISSION".into(), rules.to_string()));
}

pub fn hear(event: &Value, session: &mut Session) -> String {
    let part = &event["part"];
    session.is_named(&event["sessionID"]);
    match words(&event["type"]) {
        "step_start" => session.has_read_settings(),
        "text" => session.says(&part["text"]),
        "tool_use"
            if ["rejected permission", "specified a rule"]
                .iter()
                .any(|denial| words(&part["state"]["error"]).contains(denial)) =>
        {
            session.is_denied(&format!("the use of {}", words(&part["tool"])))
        }
        "tool_use" => session.uses(&part["tool"], &part["state"]["input"]),
        "step_finish" => {
            session.count(&part["tokens"], &["/input", "/cache/read", "/cache/write"], &["/output", "/reasoning"]);
            // It gives 0 for a model whose price it does not know.
            if let Some(cost) = part["cost"].as_f64().filter(|cost| *cost > 0.0) {
                session.add_dollars(cost);
            }
            if part["reason"] == "length" {
                session.fails("its reply was cut off at the token limit", Cause::Other)
            } else {
                String::new()
            }
        }
        "error" => {
            let error = &event["error"];
            let why = error["data"]["message"].as_str().unwrap_or(words(&error["name"]));
            session.fails(why, shortage(error, why).into())
        }
        _ => String::new(),
    }
}

/// It passes on the server's whole reply.
fn shortage(error: &Value, why: &str) -> Option<Shortage> {
    let reply = &error["data"];
    match reply["statusCode"].as_u64() {
        Some(status) => {
            let delay = delay_in_headers(|name| reply["responseHeaders"][name].as_str());
            Shortage::in_reply(status as u16, reply["responseBody"].as_str().unwrap_or(why), delay)
        }
        None if error["name"] == "ProviderAuthError" => Some(Shortage::Credit),
        None => Shortage::in_words(why),
    }
}
