//! The clouds that an agent may reach its model through, and the variables that their logins use.

use std::path::{Path, PathBuf};

use fanwave_plan::text;
use serde_json::Value;

use super::presets::Preset;

#[derive(Clone, Copy)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl Cloud {
    pub fn reads(self, variable: &str) -> bool {
        let starts: &[&str] = match self {
            Self::Amazon => &["AWS_"],
            Self::Google => {
                &["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_", "GCLOUD_", "CLOUDSDK_", "CLOUD_ML_", "VERTEX_"]
            }
            Self::Azure => &["AZURE_"],
        };
        starts.iter().any(|start| variable.starts_with(start))
    }

    /// Where its login is, under the home folder.
    pub fn login_file(self) -> &'static str {
        match self {
            Self::Amazon => ".aws",
            Self::Google => ".config/gcloud/application_default_credentials.json",
            Self::Azure => ".azure",
        }
    }

    /// By the name that opencode and Codex have for a provider.
    fn of_provider(provider: &str) -> Option<Self> {
        let names = [("amazon-bedrock", Self::Amazon), ("google-vertex", Self::Google), ("azure", Self::Azure)];
        names.into_iter().find(|(name, _)| provider.starts_with(name)).map(|(_, cloud)| cloud)
    }
}

/// The clouds that the agent is set up to use, by its variables, its own settings or its model.
pub fn in_use(preset: Preset, model: Option<&str>, variable: impl Fn(&str) -> Option<String>) -> Vec<Cloud> {
    let folder = |own: &str, in_home: &str| {
        variable(own).map_or_else(|| Path::new(&variable("HOME").unwrap_or_default()).join(in_home), PathBuf::from)
    };
    let provider = match preset {
        Preset::Claude => return of_claude(&folder("CLAUDE_CONFIG_DIR", ".claude"), &variable),
        Preset::Gemini => return vec![Cloud::Google],
        Preset::Codex => {
            let settings: Value =
                text::read_toml(&folder("CODEX_HOME", ".codex").join("config.toml")).unwrap_or_default();
            settings["model_provider"].as_str().map(String::from)
        }
        Preset::Opencode => model.map(String::from).or_else(|| {
            let settings = read_json(&folder("XDG_CONFIG_HOME", ".config").join("opencode/opencode.json"));
            settings["model"].as_str().map(String::from)
        }),
    };
    provider.as_deref().and_then(Cloud::of_provider).into_iter().collect()
}

fn of_claude(folder: &Path, variable: &impl Fn(&str) -> Option<String>) -> Vec<Cloud> {
    const SWITCHES: [(&str, Cloud); 6] = [
        ("CLAUDE_CODE_USE_BEDROCK", Cloud::Amazon),
        ("CLAUDE_CODE_USE_MANTLE", Cloud::Amazon),
        ("CLAUDE_CODE_USE_ANTHROPIC_AWS", Cloud::Amazon),
        ("CLAUDE_CODE_USE_VERTEX", Cloud::Google),
        ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", Cloud::Google),
        ("CLAUDE_CODE_USE_FOUNDRY", Cloud::Azure),
    ];
    let files =
        [read_json(&folder.join("settings.json")), read_json("/etc/claude-code/managed-settings.json".as_ref())];
    let is_on = |switch: &str| {
        let mut values = files.iter().map(|settings| settings["env"][switch].to_string()).chain(variable(switch));
        values.any(|value| ["1", "true", "yes", "on"].contains(&value.trim_matches('"').to_lowercase().as_str()))
    };
    SWITCHES.into_iter().filter(|(switch, _)| is_on(switch)).map(|(_, cloud)| cloud).collect()
}

fn read_json(path: &Path) -> Value {
    text::read(path).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}
