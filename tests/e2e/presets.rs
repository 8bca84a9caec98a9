//! The presets, through the real CLIs and a scripted server, in a network that has loopback alone.
//! `FANWAVE_TEST_AGENTS` is a folder with the four programs, installed for these tests.

use serde_json::{Value, json};

use crate::namespaces::leave_the_network;
use crate::rig::*;
use crate::scripted::{Call, OUTPUT_TOKENS, Reply, Scripted, THOUGHT_TOKENS};

pub fn rig_for(preset: &str, more: &str, env: &[(&str, &str)]) -> Rig {
    let (rig, folder) =
        (Rig::new(), std::env::var("FANWAVE_TEST_AGENTS").expect("FANWAVE_TEST_AGENTS names the CLIs' folder"));
    let env: String = env.iter().map(|(name, value)| format!("{name} = {}\n", json!(value))).collect();
    rig.configure(&format!("[agent.{preset}]\ncommand = \"{folder}/{preset}\"\n{more}\n[agent.{preset}.env]\n{env}"));
    rig
}

pub fn claude(server: &Scripted) -> Rig {
    claude_with(server, "", &[("ANTHROPIC_API_KEY", "sk-made-up-key")])
}

/// With no login but what `more` and `env` give it.
pub fn claude_with(server: &Scripted, more: &str, env: &[(&str, &str)]) -> Rig {
    let own = [
        ("ANTHROPIC_BASE_URL", server.url.as_str()),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
        ("CLAUDE_CODE_MAX_RETRIES", "0"),
    ];
    rig_for("claude", more, &[&own, env].concat())
}

pub fn codex(server: &Scripted, more: &str) -> Rig {
    let mut rig = rig_for("codex", &format!("model = \"scripted\"\n{more}"), &[]);
    rig.env.push(("CODEX_API_KEY", "sk-made-up-key".into()));
    let settings = format!(
        "model_provider = \"own\"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
         [model_providers.own]\nname = \"own\"\nbase_url = \"{}/v1\"\nenv_key = \"CODEX_API_KEY\"\n\
         request_max_retries = 0\nstream_max_retries = 0\n",
        server.url
    );
    rig.write("../home/.codex/config.toml", settings);
    rig
}

pub fn gemini(server: &Scripted, more: &str) -> Rig {
    let mut rig =
        rig_for("gemini", &format!("model = \"gemini-2.5-flash\"\n{more}"), &[("GOOGLE_GEMINI_BASE_URL", &server.url)]);
    rig.env.push(("GEMINI_API_KEY", "made-up-key".into()));
    let settings = json!({
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": false},
        "general": {"enableAutoUpdate": false, "maxAttempts": 1},
    });
    rig.write("../home/.gemini/settings.json", settings.to_string());
    rig
}

pub fn opencode(server: &Scripted, more: &str) -> Rig {
    let options = json!({"baseURL": format!("{}/v1", server.url), "apiKey": "{env:OWN_KEY}"});
    let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"scripted": {}}});
    let settings = json!({"provider": {"own": provider}}).to_string();
    let env = [
        ("OPENCODE_CONFIG_CONTENT", settings.as_str()),
        ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
    ];
    rig_for("opencode", &format!("model = \"own/scripted\"\n{more}"), &env)
}

/// Writes each output with `tool`, then says yes for each task.
pub fn works_with(tool: &'static str, input: fn(&str) -> Value) -> impl Fn(&Call) -> Reply {
    move |call| match call.between("Task `", "`") {
        _ if call.offers(tool) && !call.follows_a_tool() => {
            Reply::Tools(call.outputs().iter().map(|file| (tool, input(file))).collect())
        }
        tasks if tasks.is_empty() => Reply::verdict(true, "written"),
        tasks => Reply::Text(tasks.iter().map(|task| format!("{}\n", json!({"task": task, "ok": true}))).collect()),
    }
}

pub fn write(file: &str) -> Value {
    json!({"file_path": file, "content": "ready\n"})
}

pub fn runs_one_unit(rig: &Rig) {
    let report = rig.map(json!([{"id": "u", "type": "writing", "prompt": "Say ready.", "outputs": ["word.txt"], "timeout_minutes": 3}])).run("", 0);
    assert_eq!(rig.read("out/word.txt"), "ready\n");
    assert!(report["usage"]["input_tokens"].as_u64() >= Some(200), "{report}");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_runs_a_planners_map_with_and_without_a_patch() {
    leave_the_network();
    let server = Scripted::start(works_with("Write", write));
    let rig = claude(&server);
    let folder = std::env::var("FANWAVE_TEST_PLANS").unwrap_or(format!("{ROOT}/tests/data/planned"));
    rig.write("sample.csv", "a,b\n1,2\n");
    for (flags, out) in [("--reviewed".to_owned(), "plain"), (format!("--apply-patch {folder}/patch.json"), "patched")]
    {
        let report = rig
            .call(&format!("run {folder}/plan.json --dir . --agent claude --json --out {out} {flags}"))
            .exits(0)
            .json();
        assert!(
            report["usage"]["cost_usd"].as_f64() > Some(0.0) && report["units"]["S1"]["model"] == "claude",
            "{report}"
        );
        assert_eq!(std::fs::read_to_string(&files(&rig.path(out))[0]).unwrap(), "ready\n");
    }
    let (calls, tools) = (server.calls(), ["Bash", "WebFetch"]);
    let offered = |kind: &str| {
        calls
            .iter()
            .find(|call| call.offers("Write") && call.text.contains(kind))
            .map(|call| tools.map(|tool| call.offers(tool)))
    };
    assert_eq!(
        [offered("(coding)"), offered("(research)"), offered("(writing)")],
        [Some([true, false]), Some([false, true]), Some([false, false])]
    );
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_may_delegate_a_group_and_is_held_to_tool_limits() {
    leave_the_network();
    let server = Scripted::start(works_with("Write", write));
    let unit = |n| json!({"id": format!("S.{n}"), "parent_id": "S", "type": "coding", "prompt": "Do it.", "outputs": [format!("o{n}")], "tools_denied": ["Bash"]});
    assert_eq!(claude(&server).map(many(4, unit)).run("--max-usd 1", 0)["usage"]["calls"], 1);
    let call = server.calls().into_iter().find(|call| call.offers("Write")).unwrap();
    assert!(call.offers("Agent") && !call.offers("Bash"));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn a_denial_that_claude_works_around_is_a_note() {
    leave_the_network();
    let server = Scripted::start(|call| match call.follows_a_tool() {
        false => Reply::Tools(vec![("Write", write("word.txt")), ("Write", write("../../elsewhere.txt"))]),
        true => Reply::verdict(true, "all went well"),
    });
    claude(&server)
        .map(json!([{"id": "u", "prompt": "Say ready.", "outputs": ["word.txt"]}]))
        .call("run map.json")
        .exits(0)
        .says("Note: u: its agent was denied the use of Write");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_stops_at_its_share_of_a_dollar_budget() {
    leave_the_network();
    let server = Scripted::start(|_| Reply::Tools(vec![("Write", write("word.txt"))]));
    let rig = claude(&server);
    let report = rig.map(json!([{"id": "u", "prompt": "Go on.", "outputs": ["word.txt"]}])).run("--max-usd 0.005", 1);
    assert_eq!(report["units"]["u"]["failure"], "budget");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn codex_runs_a_unit() {
    leave_the_network();
    let server = Scripted::start(works_with("exec_command", |file| json!({"cmd": format!("echo ready > {file}")})));
    runs_one_unit(&codex(&server, ""));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn gemini_runs_a_unit_and_its_thoughts_are_counted() {
    leave_the_network();
    let server = Scripted::start(works_with("write_file", write));
    let rig = gemini(&server, "");
    runs_one_unit(&rig);
    assert_eq!(rig.status()["usage"]["output_tokens"], 2 * (OUTPUT_TOKENS + THOUGHT_TOKENS));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn opencode_runs_a_unit() {
    leave_the_network();
    let server = Scripted::start(works_with("write", |file| json!({"filePath": file, "content": "ready\n"})));
    runs_one_unit(&opencode(&server, ""));
}
