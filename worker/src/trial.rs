//! Trying this machine's confinement and its ways to build environments, for `doctor`.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};
use fanwave_plan::environment::UV;

use crate::config::{Config, Confine};
use crate::confine::Policy;
use crate::environments::{Engine, find_program};
use crate::system::{self, Right};

/// Each is the version of Landlock that first stops it, and what an older one lets through.
const LATER_GUARDS: [(u8, &str); 3] = [
    (3, "emptying a file that it cannot write (Linux 6.2 stops that)"),
    (6, "signals to other processes (6.12)"),
    (9, "calls to local sockets, such as an ssh agent's (7.1)"),
];

/// Says what is confined, once a confined command has done its own work and failed to reach anything else.
pub fn try_confinement(config: &Config, scratch: &Path) -> anyhow::Result<String> {
    let policy = Policy::new(config.confinement.clone(), config.inherit.variables(&config.runners));
    if policy.scope() == Confine::Nothing {
        return Ok("off, as `confine = false` says; agents can reach all that this user can".into());
    }
    let Some(version) = system::landlock_version() else {
        bail!("this kernel has no Landlock, so agents get no shell, and their files are not run")
    };
    let scratch = scratch.canonicalize()?;
    std::fs::create_dir(scratch.join("own"))?;
    std::fs::write(scratch.join("secret"), "secret")?;
    let mut access = policy.common()?.access().clone();
    access.allow(scratch.join("own"), Right::Write);
    let succeeds = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(&scratch).stdout(Stdio::null()).stderr(Stdio::null());
        access.within(|| command.status()).map(|status| status.success()).context("a confined command did not start")
    };
    ensure!(succeeds("ls /usr > own/list")?, "a confined command could not write in its own folder");
    let own_variables = format!("cat /proc/{}/environ", std::process::id());
    for forbidden in ["cat secret", "echo > beside", &own_variables] {
        ensure!(!succeeds(forbidden)?, "a confined command could `{forbidden}`");
    }
    let mut said =
        "agents, their checks and plans that a model wrote; one was tried, and kept from a planted file".to_owned();
    let gaps: Vec<&str> = LATER_GUARDS.iter().filter(|(since, _)| version < *since).map(|(_, gap)| *gap).collect();
    if version < 2 {
        said += ". Before Linux 5.19 they cannot move a file between folders, which some build tools need";
    }
    if !gaps.is_empty() {
        said += &format!(". This kernel does not stop {}", gaps.join(", or "));
    }
    Ok(said)
}

/// Says which kinds of environment this machine can build.
pub fn try_environments(config: &Config) -> anyhow::Result<String> {
    let python = if find_program(UV).is_some() { "`python` by uv" } else { "no `python`, as uv is not installed" };
    let image = match Engine::find(&config.containers) {
        Some(engine) => match engine.check() {
            Ok(()) => format!("`image` by {}", engine.name()),
            Err(error) => format!("no `image`, as {:.200}", error.to_string()),
        },
        None => "no `image`, as there is neither Podman nor a Docker engine".into(),
    };
    Ok(format!("`setup`; {python}; {image}"))
}
