//! How each known coding agent is started, and how its stream of events is read.

use std::path::PathBuf;

use fanwave_plan::{Effort, Spend};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Preset {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// What one session is allowed and told. Every session may read and edit files in its folders.
pub struct Terms<'a> {
    pub model: Option<&'a str>,
    pub effort: Effort,
    /// Besides the one that it starts in.
    pub folders: Vec<PathBuf>,
    pub shell: bool,
    pub web: bool,
    pub delegates: bool,
    pub bypass_permissions: bool,
    pub tools_allowed: Option<&'a [String]>,
    pub tools_denied: &'a [String],
    pub nanodollars: Option<u64>,
}

/// What a session has said so far.
#[derive(Default)]
pub struct Session {
    /// Its latest message, which ends with the verdict.
    pub answer: String,
    pub error: Option<String>,
    /// In and out.
    pub tokens: Option<(u64, u64)>,
    pub dollars: Option<f64>,
}

#[derive(Default)]
pub struct Invocation {
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl Invocation {
    fn add<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) {
        self.args.extend(words.into_iter().map(String::from));
    }

    /// In one word, so that no value is taken for a flag.
    fn option(&mut self, flag: &str, value: Option<impl std::fmt::Display>) {
        self.args.extend(value.map(|value| format!("{flag}={value}")));
    }
}

fn those<'a>(groups: &[(bool, &[&'a str])]) -> Vec<&'a str> {
    groups.iter().filter(|(wanted, _)| *wanted).flat_map(|(_, names)| names.iter().copied()).collect()
}

impl Preset {
    pub const NAMES: &str = "claude, codex, gemini and opencode";

    pub fn family(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some("claude"),
            Self::Codex => Some("gpt"),
            Self::Gemini => Some("gemini"),
            Self::Opencode => None,
        }
    }

    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Claude => "ANTHROPIC_API_KEY",
            Self::Codex => "CODEX_API_KEY",
            Self::Gemini => "GEMINI_API_KEY",
            Self::Opencode => "OPENCODE_API_KEY",
        }
    }

    /// Whether it is given this variable of the worker's.
    pub fn reads(self, variable: &str) -> bool {
        const ANY: &[&str] = &[
            "XDG_",
            "SSL_CERT_",
            "NODE_EXTRA_CA_CERTS",
            "HTTP_PROXY",
            "HTTPS_PROXY",
            "NO_PROXY",
            "http_proxy",
            "https_proxy",
            "no_proxy",
        ];
        let own: &[&str] = match self {
            Self::Claude => &["ANTHROPIC_", "CLAUDE_"],
            Self::Codex => &["CODEX_", "OPENAI_"],
            Self::Gemini => &["GEMINI_", "GOOGLE_"],
            Self::Opencode => &["OPENCODE_"],
        };
        ANY.iter().chain(own).any(|start| variable.starts_with(start))
    }

    pub fn invocation(self, terms: &Terms<'_>) -> Invocation {
        let mut call = Invocation::default();
        match self {
            Self::Claude => claude(terms, &mut call),
            Self::Codex => codex(terms, &mut call),
            Self::Gemini => gemini(terms, &mut call),
            Self::Opencode => opencode(terms, &mut call),
        }
        call.option("--model", terms.model);
        call
    }

    /// Takes in one event, and returns what the log should say of it.
    pub fn hear(self, event: &Value, session: &mut Session) -> String {
        match self {
            Self::Claude => hear_claude(event, session),
            Self::Codex => hear_codex(event, session),
            Self::Gemini => hear_gemini(event, session),
            Self::Opencode => hear_opencode(event, session),
        }
    }
}

/// Tools that it may not use are left out altogether, so a denial means that the work was hindered.
/// A repository's own settings could start hooks and servers, so only the user's are read.
fn claude(terms: &Terms<'_>, call: &mut Invocation) {
    let asking = those(&[(terms.shell, &["Bash"]), (terms.web, &["WebSearch", "WebFetch"])]);
    let mut tools =
        [those(&[(true, &["Read", "Write", "Edit", "Glob", "Grep"]), (terms.delegates, &["Agent"])]), asking.clone()]
            .concat();
    let is_named = |names: &[String], tool: &str| names.iter().any(|name| name.eq_ignore_ascii_case(tool));
    // Without `Write` it could not hand in its outputs.
    tools.retain(|tool| {
        !is_named(terms.tools_denied, tool)
            && (*tool == "Write" || terms.tools_allowed.is_none_or(|allowed| is_named(allowed, tool)))
    });
    call.add([
        "-p",
        "--output-format=stream-json",
        "--verbose",
        "--no-session-persistence",
        "--strict-mcp-config",
        "--setting-sources=user",
    ]);
    call.option("--permission-mode", Some(if terms.bypass_permissions { "bypassPermissions" } else { "acceptEdits" }));
    let is_limited = terms.tools_allowed.is_some() || !terms.tools_denied.is_empty();
    call.option("--tools", (!terms.bypass_permissions || is_limited).then(|| tools.join(",")));
    asking.iter().filter(|tool| tools.contains(tool)).for_each(|tool| call.option("--allowedTools", Some(tool)));
    terms.tools_denied.iter().for_each(|tool| call.option("--disallowedTools", Some(tool)));
    terms.folders.iter().for_each(|folder| call.option("--add-dir", Some(folder.display())));
    call.option("--effort", Some(terms.effort));
    call.option("--max-budget-usd", terms.nanodollars.map(Spend::dollars));
}

/// Its commands run in its own sandbox, which lets them write only to its folders.
fn codex(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["exec", "--json", "--skip-git-repo-check", "--ephemeral"]);
    call.add([if terms.bypass_permissions {
        "--dangerously-bypass-approvals-and-sandbox"
    } else {
        "--sandbox=workspace-write"
    }]);
    terms.folders.iter().for_each(|folder| call.option("--add-dir", Some(folder.display())));
    call.option("--config=model_reasoning_effort", Some(terms.effort.min(Effort::Xhigh)));
    call.option("--config=web_search", Some(if terms.web { "live" } else { "disabled" }));
}

fn gemini(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["--output-format=stream-json", "--skip-trust"]);
    call.option("--approval-mode", Some(if terms.bypass_permissions { "yolo" } else { "auto_edit" }));
    let asking = those(&[(terms.shell, &["run_shell_command"]), (terms.web, &["web_fetch", "google_web_search"])]);
    asking.iter().for_each(|tool| call.option("--allowed-tools", Some(tool)));
    terms.folders.iter().for_each(|folder| call.option("--include-directories", Some(folder.display())));
}

fn opencode(terms: &Terms<'_>, call: &mut Invocation) {
    call.add(["run", "--format=json"]);
    if terms.bypass_permissions {
        return call.add(["--auto"]);
    }
    let word = |allowed: bool| if allowed { "allow" } else { "deny" };
    let mut folders = json!({"*": "deny"});
    terms.folders.iter().for_each(|folder| folders[format!("{}/*", folder.display())] = "allow".into());
    let (shell, web) = (word(terms.shell), word(terms.web));
    let rules = json!({"edit": "allow", "bash": shell, "webfetch": web, "websearch": web, "task": word(terms.delegates), "external_directory": folders});
    call.env.push(("OPENCODE_PERMISSION".into(), rules.to_string()));
}

fn words(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn sum(object: &Value, fields: &[&str]) -> u64 {
    fields.iter().filter_map(|field| object.pointer(field)?.as_u64()).sum()
}

fn tool_line(name: &Value, input: &Value) -> String {
    format!("> {} {:.200}\n", words(name), input.to_string())
}

impl Session {
    fn says(&mut self, text: &Value) -> String {
        self.answer = words(text).to_owned();
        format!("{}\n", self.answer)
    }

    fn count(&mut self, usage: &Value, input: &[&str], output: &[&str]) {
        if usage.is_object() {
            let (before_in, before_out) = self.tokens.unwrap_or_default();
            self.tokens = Some((before_in + sum(usage, input), before_out + sum(usage, output)));
        }
    }

    fn fails(&mut self, why: &str) -> String {
        self.error = Some(why.to_owned());
        format!("{why}\n")
    }
}

fn hear_claude(event: &Value, session: &mut Session) -> String {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    match words(&event["type"]) {
        "assistant" => list(&event["message"]["content"])
            .iter()
            .map(|block| match words(&block["type"]) {
                "text" => format!("{}\n", words(&block["text"])),
                "tool_use" => tool_line(&block["name"], &block["input"]),
                _ => String::new(),
            })
            .collect(),
        "result" => {
            // A session whose delegates run in the background gives several, each with the totals so far.
            (session.answer, session.dollars, session.tokens) =
                (words(&event["result"]).into(), event["total_cost_usd"].as_f64(), None);
            for usage in event["modelUsage"].as_object().into_iter().flat_map(|models| models.values()) {
                session.count(
                    usage,
                    &["/inputTokens", "/cacheReadInputTokens", "/cacheCreationInputTokens"],
                    &["/outputTokens"],
                );
            }
            if session.tokens.is_none() {
                session.count(
                    &event["usage"],
                    &["/input_tokens", "/cache_read_input_tokens", "/cache_creation_input_tokens"],
                    &["/output_tokens"],
                );
            }
            match list(&event["permission_denials"]).first() {
                _ if event["is_error"] == true => {
                    session.fails(event["result"].as_str().unwrap_or(words(&event["subtype"])))
                }
                Some(denial) => session.fails(&format!("it was denied the use of {}", words(&denial["tool_name"]))),
                None => String::new(),
            }
        }
        _ => String::new(),
    }
}

fn hear_codex(event: &Value, session: &mut Session) -> String {
    let item = &event["item"];
    match (words(&event["type"]), words(&item["type"])) {
        ("item.completed", "agent_message") => session.says(&item["text"]),
        ("item.completed", "command_execution") if item["status"] == "declined" => {
            session.fails("it was denied a command")
        }
        ("item.completed", "command_execution") => tool_line(&item["type"], &item["command"]),
        ("item.completed", "file_change") => tool_line(&item["type"], &item["changes"]),
        ("turn.completed", _) => {
            session.count(&event["usage"], &["/input_tokens"], &["/output_tokens"]);
            String::new()
        }
        ("turn.failed", _) => session.fails(words(&event["error"]["message"])),
        ("error", _) => format!("{}\n", words(&event["message"])),
        _ => String::new(),
    }
}

fn hear_gemini(event: &Value, session: &mut Session) -> String {
    match words(&event["type"]) {
        "message" if event["role"] == "assistant" => {
            session.answer += words(&event["content"]);
            words(&event["content"]).into()
        }
        "tool_use" => {
            session.answer.clear();
            tool_line(&event["tool_name"], &event["parameters"])
        }
        "tool_result" if event["error"]["type"] == "policy_violation" => {
            session.fails(&format!("it was denied a tool: {}", words(&event["error"]["message"])))
        }
        "result" => {
            session.count(&event["stats"], &["/input_tokens"], &["/output_tokens"]);
            if event["status"] == "success" { "\n".into() } else { session.fails(words(&event["error"]["message"])) }
        }
        _ => String::new(),
    }
}

fn hear_opencode(event: &Value, session: &mut Session) -> String {
    let part = &event["part"];
    match words(&event["type"]) {
        "text" => session.says(&part["text"]),
        "tool_use"
            if ["rejected permission", "specified a rule"]
                .iter()
                .any(|denial| words(&part["state"]["error"]).contains(denial)) =>
        {
            session.fails(&format!("it was denied the use of {}", words(&part["tool"])))
        }
        "tool_use" => tool_line(&part["tool"], &part["state"]["input"]),
        "step_finish" => {
            session.count(&part["tokens"], &["/input", "/cache/read", "/cache/write"], &["/output", "/reasoning"]);
            // It gives 0 for a model whose price it does not know.
            if let Some(cost) = part["cost"].as_f64().filter(|cost| *cost > 0.0) {
                *session.dollars.get_or_insert(0.0) += cost;
            }
            if part["reason"] == "length" {
                session.fails("its reply was cut off at the token limit")
            } else {
                String::new()
            }
        }
        "error" => session.fails(event["error"]["data"]["message"].as_str().unwrap_or(words(&event["error"]["name"]))),
        _ => String::new(),
    }
}
