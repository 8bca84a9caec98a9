//! Reading `fanwave.toml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use fanwave_plan::{Command, Price, Runner, RunnerKind, Speed, Spend, UnitType, names, text};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::endpoint::{Endpoint, Settings};
use super::keys::{KeyVariables, variable};
use super::login::Given;
use super::presets::Preset;
use super::{Access, Configured, Gate, Keys, Login, Process, Runners};
use crate::config::Widening;

pub const STARTER: &str = include_str!("starter.toml");

const SESSION_DOLLARS: f64 = 5.0;
/// A worker holds no more attempts than this.
const MOST_PARALLEL: u32 = 2048;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    agent: BTreeMap<String, Table>,
    endpoint: BTreeMap<String, Table>,
    program: BTreeMap<String, Table>,
    /// These are a coordinator's.
    #[serde(rename = "pool")]
    _pools: IgnoredAny,
    /// And these are read by [`crate::config::Settings`].
    #[serde(rename = "confine")]
    _confine: IgnoredAny,
    #[serde(rename = "read")]
    _read: IgnoredAny,
    #[serde(rename = "write")]
    _write: IgnoredAny,
    #[serde(rename = "containers")]
    _containers: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Table {
    model: Option<String>,
    key: Option<String>,
    types: Vec<UnitType>,
    capabilities: Option<Vec<String>>,
    family: Option<String>,
    speed: Option<Speed>,
    context_tokens: Option<u64>,
    price: Option<Price>,
    parallel: Option<u32>,
    local: Option<bool>,
    judge: bool,

    command: Option<Command>,
    env: BTreeMap<String, String>,
    pass_env: Vec<String>,
    confine: Option<bool>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,

    preset: Option<String>,
    shell: Option<bool>,
    bypass_permissions: bool,
    session_usd: Option<f64>,

    url: Option<String>,
    api: Option<String>,
    key_header: Option<String>,
    headers: BTreeMap<String, String>,
    max_output_tokens: Option<u32>,
    reasoning_tokens: Option<u32>,
    send_effort: bool,
    body: serde_json::Map<String, serde_json::Value>,
}

impl Runners {
    /// Reads the file, if there is one. `agent` adds that preset, unless a runner has its name.
    pub fn load(path: Option<&Path>, agent: Option<&str>) -> anyhow::Result<Self> {
        let place = || path.map(|path| path.display().to_string()).unwrap_or_else(|| "--agent".into());
        let mut file = path.map_or_else(|| Ok(File::default()), text::read_toml).map_err(anyhow::Error::msg)?;
        let is_taken = |name: &str| {
            [&file.agent, &file.endpoint, &file.program]
                .into_iter()
                .flat_map(BTreeMap::keys)
                .any(|own| own.eq_ignore_ascii_case(name))
        };
        if let Some(preset) = agent.filter(|name| !is_taken(name)).and_then(|name| name.parse::<Preset>().ok()) {
            file.agent.insert(preset.to_string(), Table::default());
        }
        let kinds = [
            (RunnerKind::Agent, file.agent),
            (RunnerKind::Endpoint, file.endpoint),
            (RunnerKind::Program, file.program),
        ];
        let mut named_keys = KeyVariables::default();
        for table in kinds.iter().flat_map(|(_, tables)| tables.values()) {
            table.key.iter().for_each(|name| named_keys.add(name));
        }
        let mut runners = Self { key_variables: named_keys.clone(), ..Self::default() };
        let mut secrets = Vec::new();
        for (kind, name, table) in kinds
            .into_iter()
            .flat_map(|(kind, tables)| tables.into_iter().map(move |(name, table)| (kind, name, table)))
        {
            let within = || format!("{}: [{kind}.{name}]", place());
            ensure!(
                !runners.facts().any(|other| other.name.eq_ignore_ascii_case(&name)),
                "{}: another runner has this name",
                within()
            );
            table.check(kind, &name).with_context(within)?;
            if let Some(key) = table.key.as_ref().filter(|key| variable(key).is_none()) {
                runners.warnings.push(format!("the runner {name} is left out, as {key} is not set"));
                continue;
            }
            secrets.extend(table.key.as_deref().and_then(variable));
            let secret_headers = table.headers.iter().filter(|(name, _)| Keys::is_name_of_one(name));
            secrets.extend(secret_headers.map(|(_, value)| value.trim_start_matches("Bearer ").to_owned()));
            let url = table.url.as_deref().and_then(|url| reqwest::Url::parse(url.trim()).ok());
            let query = url.iter().flat_map(reqwest::Url::query_pairs);
            secrets.extend(query.filter(|(name, _)| Keys::is_name_of_one(name)).map(|(_, value)| value.into_owned()));
            let configured = table.configure(kind, &name, &named_keys).with_context(within)?;
            if let Access::Process(Process { login, .. }) = &configured.access {
                secrets.extend(login.secrets());
                let in_use = login.key_variables().iter().filter(|name| login.variables().contains_key(**name));
                in_use.for_each(|name| runners.key_variables.add(name));
            }
            runners.list.push(Arc::new(configured));
        }
        Ok(Self { keys: Keys::new(secrets), ..runners })
    }
}

impl Table {
    fn check(&self, kind: RunnerKind, name: &str) -> anyhow::Result<()> {
        use RunnerKind::{Agent, Endpoint, Program};
        ensure!(names::is_id(name), "a runner's name is letters, digits, `_`, `.` and `-`");
        let only_for: [(&str, bool, &[RunnerKind]); 18] = [
            ("command", self.command.is_some(), &[Agent, Program]),
            ("env", !self.env.is_empty(), &[Agent, Program]),
            ("pass_env", !self.pass_env.is_empty(), &[Agent, Program]),
            ("confine", self.confine.is_some(), &[Agent, Program]),
            ("read", !self.read.is_empty(), &[Agent, Program]),
            ("write", !self.write.is_empty(), &[Agent, Program]),
            ("preset", self.preset.is_some(), &[Agent]),
            ("shell", self.shell.is_some(), &[Agent]),
            ("bypass_permissions", self.bypass_permissions, &[Agent]),
            ("session_usd", self.session_usd.is_some(), &[Agent]),
            ("url", self.url.is_some(), &[Endpoint]),
            ("api", self.api.is_some(), &[Endpoint]),
            ("max_output_tokens", self.max_output_tokens.is_some(), &[Endpoint]),
            ("reasoning_tokens", self.reasoning_tokens.is_some(), &[Endpoint]),
            ("key_header", self.key_header.is_some(), &[Endpoint]),
            ("headers", !self.headers.is_empty(), &[Endpoint]),
            ("send_effort", self.send_effort, &[Endpoint]),
            ("body", !self.body.is_empty(), &[Endpoint]),
        ];
        if let Some((field, ..)) = only_for.iter().find(|(_, given, kinds)| *given && !kinds.contains(&kind)) {
            bail!("`{field}` does not apply to this kind of runner");
        }
        let is_variable = |key: &String| {
            key.len() <= 64
                && key.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_')
        };
        ensure!(
            self.key.iter().all(is_variable),
            "`key` is the name of a variable in capitals, such as MY_API_KEY, and not the key itself"
        );
        ensure!(
            self.parallel.is_none_or(|parallel| (1..=MOST_PARALLEL).contains(&parallel)),
            "`parallel` is from 1 to {MOST_PARALLEL}"
        );
        let amounts =
            self.price.iter().flat_map(|price| [price.input, price.output, price.call]).chain(self.session_usd);
        ensure!(amounts.into_iter().all(|dollars| (0.0..1e6).contains(&dollars)), "a price is 0 or more");
        ensure!(
            self.capabilities.iter().flatten().all(|name| names::is_id(name)),
            "a capability is letters, digits, `_`, `.` and `-`"
        );
        ensure!(kind != Program || !self.types.is_empty(), "a program needs `types`, as it takes no others");
        ensure!(kind != Program || !self.judge, "a program cannot be a judge");
        Ok(())
    }

    fn configure(mut self, kind: RunnerKind, name: &str, named_keys: &KeyVariables) -> anyhow::Result<Configured> {
        let preset = match &self.preset {
            Some(word) => Some(word.parse::<Preset>().map_err(|_| anyhow!("`preset` is one of {}", Preset::NAMES))?),
            None => name.parse().ok().filter(|_| kind == RunnerKind::Agent),
        };
        let local = self.local.unwrap_or(kind == RunnerKind::Program);
        let access = if kind == RunnerKind::Endpoint {
            Access::Endpoint(self.endpoint(local)?)
        } else {
            Access::Process(self.process(preset, named_keys)?)
        };
        let facts = Runner {
            name: name.into(),
            kind,
            family: self.family.unwrap_or_else(|| family_of(self.model.as_deref(), preset, name)).to_lowercase().into(),
            model: self.model,
            types: self.types,
            capabilities: self.capabilities.unwrap_or_else(|| preset.map(|_| vec!["web".into()]).unwrap_or_default()),
            speed: self.speed.unwrap_or(Speed::Standard),
            context_tokens: self.context_tokens,
            price: self.price.or(local.then(Price::default)),
            parallel: self.parallel.unwrap_or(if kind == RunnerKind::Endpoint { 8 } else { 4 }),
            local,
            judge: self.judge,
            caps_cost: preset == Some(Preset::Claude),
            limits_tools: preset == Some(Preset::Claude),
        };
        Ok(Configured { facts, access, gate: Gate::default() })
    }

    fn endpoint(&mut self, local: bool) -> anyhow::Result<Endpoint> {
        Endpoint::new(Settings {
            api: self.api.take(),
            url: self.url.take(),
            model: self.model.clone(),
            key: self.key.as_deref().and_then(variable),
            key_header: self.key_header.take(),
            headers: std::mem::take(&mut self.headers),
            local,
            max_output_tokens: self.max_output_tokens,
            reasoning_tokens: self.reasoning_tokens,
            send_effort: self.send_effort,
            body: std::mem::take(&mut self.body),
        })
    }

    fn process(&self, preset: Option<Preset>, named_keys: &KeyVariables) -> anyhow::Result<Process> {
        let command: Vec<String> = match (&self.command, preset) {
            (Some(Command::Shell(program)), Some(_)) => vec![program.to_string()],
            (Some(command), _) => command.argv().into_iter().map(String::from).collect(),
            (None, Some(preset)) => vec![preset.to_string()],
            (None, None) => bail!("it needs a `command`, or for an agent a `preset`: {}", Preset::NAMES),
        };
        ensure!(command.first().is_some_and(|program| !program.is_empty()), "`command` is empty");
        let given =
            Given { model: self.model.as_deref(), key: self.key.as_deref(), env: &self.env, pass_env: &self.pass_env };
        let session_nanodollars = Spend::nanodollars_from(self.session_usd.unwrap_or(SESSION_DOLLARS));
        Ok(Process {
            preset,
            command,
            login: Login::new(preset, &given, named_keys),
            shell: self.shell,
            bypass_permissions: self.bypass_permissions,
            session_nanodollars,
            is_confined: self.confine != Some(false),
            widening: Widening::new(self.read.clone(), self.write.clone())?,
        })
    }
}

/// The first word of the model's name, as in `claude-sonnet-4` or `Qwen/Qwen3-8B`, so that an agent
/// and an endpoint of one maker are known for the same.
fn family_of(model: Option<&str>, preset: Option<Preset>, name: &str) -> String {
    let of_model = model
        .and_then(|model| model.rsplit('/').next()?.split(|c: char| !c.is_alphabetic()).find(|word| word.len() > 1));
    preset.and_then(Preset::family).or(of_model).unwrap_or(name).to_owned()
}
