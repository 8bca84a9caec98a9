//! The variables that an agent or a program logs in with, and which of them its shell is not given.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::cloud::{self, Cloud};
use super::keys::{KeyVariables, Keys, variable};
use super::presets::{Preset, StateFolder};
use crate::config::Widening;
use crate::variables::is_basic;

/// Each names a file that a login needs.
const FILE_VARIABLES: &[&str] = &[
    "GOOGLE_APPLICATION_CREDENTIALS",
    "AWS_CONFIG_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "OPENCODE_CONFIG",
];

/// What a runner's table says about its variables.
pub struct Given<'a> {
    pub model: Option<&'a str>,
    pub key: Option<&'a str>,
    pub env: &'a BTreeMap<String, String>,
    pub pass_env: &'a [String],
}

pub struct Login {
    preset: Option<Preset>,
    clouds: Vec<Cloud>,
    variables: BTreeMap<String, String>,
    hidden_from_shell: Vec<String>,
}

impl Login {
    /// `named_keys` are those that any runner's `key` names. This one gets none but its own and those in `pass_env`.
    pub fn new(preset: Option<Preset>, given: &Given<'_>, named_keys: &KeyVariables) -> Self {
        let setting = |name: &str| given.env.get(name).cloned().or_else(|| variable(name));
        let clouds = preset.map(|preset| cloud::in_use(preset, given.model, setting)).unwrap_or_default();
        let mut login = Self { preset, clouds, variables: BTreeMap::new(), hidden_from_shell: Vec::new() };
        let is_passed = |name: &str| given.pass_env.iter().any(|passed| passed == name);
        for (name, value) in std::env::vars_os() {
            let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else { continue };
            // The agent might prefer another login of the worker's to the one that was configured.
            let is_rival = given.key.is_some() && login.key_variables().contains(&name.as_str());
            let is_wanted = is_basic(&name) || login.reads(&name);
            if is_passed(&name) || (is_wanted && !is_rival && !named_keys.include(&name, &value)) {
                login.variables.insert(name, value);
            }
        }
        let own_key = given.key.map(|name| preset.map_or(name, |preset| preset.variable_for_key(name)));
        if let Some((name, key)) = own_key.zip(given.key.and_then(variable)) {
            login.variables.insert(name.to_owned(), key);
        }
        login.variables.extend(given.env.clone());
        let is_for_login = |name: &str| own_key == Some(name) || (login.reads(name) && may_hold_a_key(name));
        let hidden = login.variables.keys().filter(|name| is_for_login(name) && !is_passed(name));
        login.hidden_from_shell = hidden.cloned().collect();
        login
    }

    /// Whether the variable says how it logs in or where its requests go. Only the worker's owner sets those.
    pub fn reads(&self, name: &str) -> bool {
        self.preset.is_some_and(|preset| preset.reads(name)) || self.clouds.iter().any(|cloud| cloud.reads(name))
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    fn place_of(&self, &(name, usual, inner): &StateFolder) -> PathBuf {
        let given = |name: &str| self.variables.get(name).map(PathBuf::from);
        given(name).unwrap_or_else(|| given("HOME").unwrap_or_default().join(usual)).join(inner)
    }

    /// A folder in the first of its preset's own.
    pub fn state_folder(&self, name: &str) -> PathBuf {
        self.preset.map(|preset| self.place_of(&preset.state_folders()[0])).unwrap_or_default().join(name)
    }

    /// The files that it logs in with and keeps its sessions in. It could not make their folders once confined.
    pub fn state(&self) -> Widening {
        let given = |name: &str| self.variables.get(name).map(PathBuf::from);
        let home = given("HOME").unwrap_or_default();
        let folder = |folder: &StateFolder| self.place_of(folder);
        let mut write: Vec<PathBuf> =
            self.preset.iter().flat_map(|preset| preset.state_folders()).map(folder).collect();
        write.retain(|folder| folder.is_absolute() && std::fs::create_dir_all(folder).is_ok());
        write.extend((self.preset == Some(Preset::Claude)).then(|| home.join(".claude.json")));
        // Gemini CLI has Google's variables whether or not it uses the cloud.
        let uses_clouds = self.preset != Some(Preset::Gemini) || self.variables.contains_key("GOOGLE_CLOUD_PROJECT");
        let mut read: Vec<PathBuf> =
            self.clouds.iter().filter(|_| uses_clouds).map(|cloud| home.join(cloud.login_file())).collect();
        read.extend(FILE_VARIABLES.iter().filter_map(|name| given(name)).filter(|file| file.is_absolute()));
        Widening { read, write }
    }

    /// Where it looks for a key by itself. A cloud's own credentials serve other programs too, and are not among them.
    pub fn key_variables(&self) -> &'static [&'static str] {
        self.preset.map_or(&[], Preset::key_variables)
    }

    pub fn secrets(&self) -> impl Iterator<Item = String> {
        self.variables.iter().filter(|(name, _)| Keys::is_name_of_one(name)).map(|(_, value)| value.clone())
    }

    pub fn hidden_from_shell(&self) -> &[String] {
        &self.hidden_from_shell
    }
}

fn may_hold_a_key(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_plain
        && (Keys::is_name_of_one(name) || ["_CONTENT", "_HEADERS", "_KEY_ID"].iter().any(|end| name.ends_with(end)))
}
