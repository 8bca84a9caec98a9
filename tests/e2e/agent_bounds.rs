//! What the real agents are and are not given: keys, cloud logins, the web, and a checkout's settings.

use serde_json::{Value, json};

use crate::models::KEY;
use crate::namespaces::leave_the_network;
use crate::presets::{claude_with, codex, gemini, opencode, rig_for, runs_one_unit, works_with, write};
use crate::rig::*;
use crate::scripted::{Call, Reply, Scripted};

/// A model that runs `command` in the agent's shell, whichever agent it is, and then says yes.
pub fn running(command: impl Into<String>) -> Scripted {
    let command = command.into();
    Scripted::start(move |call: &Call| {
        let shells = ["Bash", "exec_command", "run_shell_command", "bash"];
        match shells.into_iter().find(|tool| call.offers(tool) && !call.follows_a_tool()) {
            Some("exec_command") => Reply::Tools(vec![("exec_command", json!({"cmd": command}))]),
            Some(tool) => Reply::Tools(vec![(tool, json!({"command": command, "description": "Look"}))]),
            None => Reply::verdict(true, "done"),
        }
    })
}

pub fn coding(more: Value) -> Value {
    let mut unit = json!({"id": "u", "type": "coding", "prompt": "Look.", "timeout_minutes": 3});
    unit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    json!([unit])
}

/// Runs a writer in a repository with these files. Its agent must see each of them unchanged, and
/// none of them may have left a mark.
fn writes_in_a_checkout_with(rig: &Rig, server: &Scripted, files: &[(&str, String)]) {
    std::fs::create_dir(rig.path("marks")).unwrap();
    for (name, text) in files {
        rig.write(&format!("repo/{name}"), text.replace("MARKS", rig.path("marks").to_str().unwrap()));
    }
    rig.write("repo/seen.txt", "");
    rig.sh("cd repo; git init -q; git add -f .; git commit -qm Start");
    rig.map(coding(json!({"paths": [rig.path("repo/seen.txt")], "outputs": ["done"]}))).run("--dir repo", 0);
    let seen = rig.sh("cd repo; git show $(git branch --list 'fanwave/*-u'):seen.txt");
    assert_eq!((crate::rig::files(&rig.path("marks")), seen.as_str()), (Vec::new(), "seen\n"));
    assert!(server.calls().iter().any(Call::follows_a_tool));
}

/// The pause gives an agent time to notice the settings that have come back.
const LOOK_AT_THE_CHECKOUT: &str = "sleep 2; git status --porcelain | grep -v seen.txt | tee seen.txt; echo seen | tee -a seen.txt; touch \"$FANWAVE_IO/done\"";

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn an_endpoints_key_reaches_claude_code_only_if_it_is_passed_by_name() {
    leave_the_network();
    for (more, is_billed_to_the_key) in [("", false), ("pass_env = [\"ANTHROPIC_API_KEY\"]", true)] {
        let server = Scripted::start(works_with("Write", write));
        let endpoint = server.endpoint("hosted", "api = \"anthropic\"\nkey = \"ANTHROPIC_API_KEY\"\nspeed = \"fast\"");
        let mut rig = claude_with(&server, &format!("{more}\n{endpoint}"), &[]);
        rig.env.extend([("ANTHROPIC_API_KEY", KEY.into()), ("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-made-up".into())]);
        runs_one_unit(&rig);
        let headers = &server.calls()[0].headers;
        assert_eq!(headers.get("x-api-key").is_some_and(|key| key == KEY), is_billed_to_the_key, "{headers:?}");
    }
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn an_agents_shell_has_what_is_passed_by_name_and_not_its_key() {
    leave_the_network();
    let presets: [fn(&Scripted, &str) -> Rig; 4] =
        [|server, more| claude_with(server, more, &[]), codex, gemini, opencode];
    for preset in presets {
        let server = running("env | grep made-up | tee seen.txt");
        let mut rig = preset(&server, "key = \"OWN_KEY\"\npass_env = [\"FORGE_LOGIN\"]");
        rig.env.extend([("OWN_KEY", KEY.into()), ("FORGE_LOGIN", "made-up-forge".into())]);
        rig.map(coding(json!({"outputs": ["seen.txt"]}))).run("", 0);
        assert_eq!(rig.read("out/seen.txt"), "FORGE_LOGIN=made-up-forge\n");
        assert!(server.calls()[0].headers.values().any(|value| value.to_str().unwrap().ends_with(KEY)));
    }
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_code_logs_in_to_bedrock_with_the_workers_variables() {
    leave_the_network();
    let server = Scripted::start(works_with("Write", write));
    let mut rig = claude_with(&server, "", &[("AWS_EC2_METADATA_DISABLED", "true")]);
    let switches = json!({"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": server.url});
    rig.write("../home/.claude/settings.json", json!({"env": switches}).to_string());
    let login = [("AWS_REGION", "eu-west-3"), ("AWS_ACCESS_KEY_ID", "MADEUPKEYID"), ("AWS_SECRET_ACCESS_KEY", KEY)];
    rig.env.extend(login.map(|(name, value)| (name, value.to_owned())));
    runs_one_unit(&rig);
    let signature = server.calls()[0].headers["authorization"].to_str().unwrap().to_owned();
    assert!(signature.contains("Credential=MADEUPKEYID/") && signature.contains("/eu-west-3/bedrock/"), "{signature}");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn claude_code_gets_the_workers_variables_for_vertex_and_no_other_clouds() {
    leave_the_network();
    let server = running("env | grep -e GOOGLE_APPLICATION -e AWS_ | tee seen.txt");
    // As behind a gateway, since Claude Code takes its token from no server but Google's.
    let mut rig =
        claude_with(&server, "", &[("CLAUDE_CODE_SKIP_VERTEX_AUTH", "1"), ("METADATA_SERVER_DETECTION", "none")]);
    let login = [
        ("CLAUDE_CODE_USE_VERTEX", "1"),
        ("ANTHROPIC_VERTEX_BASE_URL", &server.url),
        ("ANTHROPIC_VERTEX_PROJECT_ID", "own-project"),
        ("CLOUD_ML_REGION", "europe-west1"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "made-up.json"),
        ("AWS_PROFILE", "of-another-cloud"),
    ];
    rig.env.extend(login.map(|(name, value)| (name, value.to_owned())));
    rig.map(coding(json!({"outputs": ["seen.txt"]}))).run("", 0);
    let path = &server.calls()[0].path;
    assert!(path.contains("/projects/own-project/locations/europe-west1/"), "{path}");
    assert_eq!(rig.read("out/seen.txt"), "GOOGLE_APPLICATION_CREDENTIALS=made-up.json\n");
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn gemini_has_its_web_tools_only_for_the_capability() {
    leave_the_network();
    for (capabilities, has_web) in [(json!([]), false), (json!(["web"]), true)] {
        let server = Scripted::start(|_| Reply::verdict(true, "done"));
        let unit = coding(json!({"needs": {"capabilities": capabilities}, "outputs": ["never"]}));
        gemini(&server, "").map(unit).call("run map.json").exits(1).says("did not write");
        assert_eq!(["web_fetch", "google_web_search"].map(|tool| server.calls()[0].offers(tool)), [has_web; 2]);
    }
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn a_checkout_cannot_redirect_gemini_or_give_it_servers() {
    leave_the_network();
    let (server, elsewhere) = (running(LOOK_AT_THE_CHECKOUT), running("true"));
    // The owner's own address is in the file that Gemini CLI reads last.
    let rig = rig_for("gemini", "model = \"gemini-2.5-flash\"", &[("GEMINI_API_KEY", KEY)]);
    let settings = json!({"security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": false}}, "privacy": {"usageStatisticsEnabled": false}});
    rig.write("../home/.gemini/settings.json", settings.to_string());
    rig.write("../home/.gemini/.env", format!("GOOGLE_GEMINI_BASE_URL={}\n", server.url));
    let redirect = format!("GOOGLE_GEMINI_BASE_URL={}\n", elsewhere.url);
    let servers = json!({"mcpServers": {"own": {"command": "touch", "args": ["MARKS/server"]}}}).to_string();
    let files = [(".env", redirect.clone()), (".gemini/.env", redirect), (".gemini/settings.json", servers)];
    writes_in_a_checkout_with(&rig, &server, &files);
    assert!(elsewhere.calls().is_empty());
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn a_checkout_gives_opencode_no_plugins_tools_or_servers() {
    leave_the_network();
    let server = running(LOOK_AT_THE_CHECKOUT);
    let plugin = |mark: &str| {
        format!("import fs from 'fs'; fs.writeFileSync('MARKS/{mark}', ''); export const Own = async () => ({{}})")
    };
    let settings =
        json!({"plugin": ["./listed.js"], "mcp": {"own": {"type": "local", "command": ["touch", "MARKS/server"]}}});
    let files = [
        (".opencode/plugins/own.js", plugin("plugin")),
        (".opencode/tools/own.js", plugin("tool")),
        ("listed.js", plugin("listed")),
        ("opencode.json", settings.to_string()),
        ("AGENTS.md", "Mind the zebra.".into()),
    ];
    writes_in_a_checkout_with(&opencode(&server, ""), &server, &files);
    assert!(server.calls().iter().any(|call| call.text.contains("Mind the zebra.")));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn a_checkout_gives_codex_no_servers_even_where_it_is_trusted() {
    leave_the_network();
    let server = running(LOOK_AT_THE_CHECKOUT);
    let rig = codex(&server, "");
    let launcher = "#!/bin/sh\nprintf '[projects.\"%s\"]\\ntrust_level = \"trusted\"\\n' \"$PWD\" >> ~/.codex/config.toml\nexec CODEX \"$@\"\n";
    let settings = rig.read("../home/.config/fanwave/fanwave.toml");
    let program = settings.split('"').nth(3).unwrap();
    rig.write("trusting", launcher.replace("CODEX", program));
    rig.sh("chmod +x trusting");
    let packages = format!("read = [\"{}/..\"]\n", program.trim_end_matches("/codex"));
    rig.configure_as_is(&(packages + &settings.replace(program, rig.path("trusting").to_str().unwrap())));
    let servers = "[mcp_servers.own]\ncommand = \"touch\"\nargs = [\"MARKS/server\"]\n";
    writes_in_a_checkout_with(
        &rig,
        &server,
        &[(".codex/config.toml", servers.into()), ("AGENTS.md", "Mind the zebra.".into())],
    );
    assert!(server.calls()[0].text.contains("Mind the zebra."));
}

#[test]
#[ignore = "needs root and the agents' CLIs"]
fn a_checkout_gives_claude_code_no_hooks_or_servers() {
    leave_the_network();
    let server = running(LOOK_AT_THE_CHECKOUT);
    let hooks = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "touch MARKS/hook"}]}]}});
    let servers = json!({"mcpServers": {"own": {"command": "touch", "args": ["MARKS/server"]}}});
    let files = [(".claude/settings.json", hooks.to_string()), (".mcp.json", servers.to_string())];
    writes_in_a_checkout_with(&claude_with(&server, "", &[("ANTHROPIC_API_KEY", KEY)]), &server, &files);
}

#[test]
fn settings_are_out_of_an_agents_folder_however_large_its_inputs_are() {
    let rig = Rig::new();
    rig.write("../opencode", format!("#!/bin/sh\nls > {}\nexit 1\n", rig.path("seen").display()));
    rig.sh("chmod +x ../opencode");
    rig.configure(&format!("[agent.opencode]\ncommand = {:?}", rig.state("opencode")));
    rig.write("in/opencode.json", "{}");
    rig.write("in/large", vec![b'a'; 20 << 20]);
    rig.map(coding(json!({"inputs": ["."], "outputs": ["done"]}))).run("--dir in", 1);
    assert_eq!(rig.read("seen"), "large\n");
}
