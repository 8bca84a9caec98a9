//! How each known coding agent is started, and how its stream of events is read.

mod claude;
mod codex;
mod gemini;
mod invocation;
mod opencode;
mod session;

use serde_json::Value;

pub use invocation::{Invocation, Resumed, Terms, Walls};
pub use session::{Cause, Failure, Session, Totals};

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Preset {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// A variable, what stands for it under the home folder, and a name in that.
pub type StateFolder = (&'static str, &'static str, &'static str);

/// How an agent keeps its sessions.
pub enum Keeping {
    /// A file for each, under this folder of its own. To resume one it is given the file, unless it looks for it there.
    Files { folder: &'static str, is_found_by_id: bool },
    /// Scripts with the agent as `$0`, a session as `$1` and a file as `$2`.
    Database { export: &'static str, import: &'static str },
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

    /// Where it looks for a key. The first is the usual one.
    pub fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[
                "ANTHROPIC_API_KEY",
                "ANTHROPIC_AUTH_TOKEN",
                "CLAUDE_CODE_OAUTH_TOKEN",
                "ANTHROPIC_FOUNDRY_API_KEY",
                "AWS_BEARER_TOKEN_BEDROCK",
            ],
            Self::Codex => &["CODEX_API_KEY", "OPENAI_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            Self::Opencode => &["OPENCODE_API_KEY"],
        }
    }

    /// Where it is given the key that the worker has in `name`.
    pub fn variable_for_key(self, name: &str) -> &str {
        match self {
            // Each of its providers has a variable of its own.
            Self::Opencode => name,
            // Its variables are for different kinds of login.
            Self::Claude if self.key_variables().contains(&name) => name,
            _ => self.key_variables()[0],
        }
    }

    /// What it would take plugins, servers, hooks or permissions from in its folder, whatever its flags say.
    pub fn folder_settings(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[],
            Self::Codex => &[".codex"],
            Self::Gemini => &[".gemini"],
            Self::Opencode => &[".opencode", "opencode.json", "opencode.jsonc"],
        }
    }

    /// The folders that it keeps its login and its sessions in. Each is under what a variable names, or else
    /// under a folder of the home.
    pub fn state_folders(self) -> &'static [StateFolder] {
        match self {
            Self::Claude => &[("CLAUDE_CONFIG_DIR", ".claude", "")],
            Self::Codex => &[("CODEX_HOME", ".codex", "")],
            Self::Gemini => &[("GEMINI_CLI_HOME", "", ".gemini")],
            Self::Opencode => &[
                ("XDG_CONFIG_HOME", ".config", "opencode"),
                ("XDG_DATA_HOME", ".local/share", "opencode"),
                ("XDG_STATE_HOME", ".local/state", "opencode"),
            ],
        }
    }

    pub fn keeping(self) -> Keeping {
        match self {
            Self::Claude => Keeping::Files { folder: "projects", is_found_by_id: false },
            Self::Codex => Keeping::Files { folder: "sessions", is_found_by_id: true },
            Self::Gemini => Keeping::Files { folder: "tmp", is_found_by_id: false },
            Self::Opencode => Keeping::Database {
                export: r#"mkdir -p "${2%/*}" && "$0" export "$1" > "$2""#,
                import: r#""$0" import "$2" && rm "$2""#,
            },
        }
    }

    /// How the name of a session's file ends.
    pub fn end_of_transcript(self, session: &str) -> String {
        if self == Self::Gemini { format!("-{session:.8}.jsonl") } else { format!("{session}.jsonl") }
    }

    /// Whether it is given this variable of the worker's.
    pub fn reads(self, variable: &str) -> bool {
        let own: &[&str] = match self {
            Self::Claude => &["ANTHROPIC_", "CLAUDE_"],
            Self::Codex => &["CODEX_", "OPENAI_"],
            Self::Gemini => &["GEMINI_", "GOOGLE_"],
            Self::Opencode => &["OPENCODE_"],
        };
        crate::variables::is_about_network(variable)
            || own.iter().chain(&["XDG_"]).any(|start| variable.starts_with(start))
    }

    pub fn invocation(self, terms: &Terms<'_>) -> Invocation {
        let mut call = Invocation::default();
        match self {
            Self::Claude => claude::start(terms, &mut call),
            Self::Codex => codex::start(terms, &mut call),
            Self::Gemini => gemini::start(terms, &mut call),
            Self::Opencode => opencode::start(terms, &mut call),
        }
        call.option("--model", terms.model);
        call
    }

    /// Takes in one event, and returns what the log should say of it.
    pub fn hear(self, event: &Value, session: &mut Session) -> String {
        match self {
            Self::Claude => claude::hear(event, session),
            Self::Codex => codex::hear(event, session),
            Self::Gemini => gemini::hear(event, session),
            Self::Opencode => opencode::hear(event, session),
        }
    }
}
