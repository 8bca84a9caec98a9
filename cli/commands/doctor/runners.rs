//! Trying each of this machine's runners.

use fanwave_plan::{Amount, RunnerKind, UnitSpec};
use fanwave_worker::{Runners, Settings};

use super::Check;
use crate::args::{Global, Models};
use crate::exit::Interrupted;
use crate::home;
use crate::show::usage;
use crate::submit::ModelCaller;

const TRIAL_MINUTES: f64 = 3.0;
const FIX: &str = "mend its table in fanwave.toml, its key or its login; `fanwave config` prints a starter file";

pub async fn check(global: &Global, agent: Option<String>) -> anyhow::Result<Vec<Check>> {
    let file = home::config_file(global)?;
    let runners = match Settings::load(file.as_deref()).and_then(|_| Runners::load(file.as_deref(), agent.as_deref())) {
        Ok(runners) => runners,
        Err(error) => return Ok(vec![Check::new("runners", Err(error), FIX)]),
    };
    let mut checks: Vec<Check> =
        runners.warnings.iter().map(|why| Check::new("runners", Err(anyhow::anyhow!("{why}")), FIX)).collect();
    for runner in runners.facts() {
        let result = match runner.kind {
            // What a program makes may take hours, so it is only looked for.
            RunnerKind::Program => find_program(runners.program_of(&runner.name).unwrap_or_default()),
            RunnerKind::Agent | RunnerKind::Endpoint => try_runner(global, &runner.name).await,
        };
        match result {
            Err(error) if error.is::<Interrupted>() => return Err(error),
            result => checks.push(Check::new(format_args!("{} {}", runner.kind, runner.name), result, FIX)),
        }
    }
    if checks.is_empty() {
        checks.push(Check::new("runners", Ok("none, so only commands run here; see `fanwave config`".into()), FIX));
    }
    Ok(checks)
}

fn find_program(program: &str) -> anyhow::Result<String> {
    fanwave_worker::find_program(program)
        .map(|file| format!("{} is there; it was not run", file.display()))
        .ok_or_else(|| anyhow::anyhow!("there is no program {program:?}"))
}

async fn try_runner(global: &Global, name: &str) -> anyhow::Result<String> {
    let here = Global { local: true, ..global.clone() };
    let models = Models { agent: Some(name.into()), ..Models::default() };
    let unit = UnitSpec {
        id: Some("doctor".into()),
        model: Some(name.into()),
        prompt: Some("The output is the one word: ready".into()),
        outputs: Some(vec!["word.txt".into()]),
        timeout_minutes: Some(Amount(TRIAL_MINUTES)),
        ..UnitSpec::default()
    };
    let mut caller = ModelCaller::new(&here, &models);
    // A rate limit is reported, where a run would wait for it to pass.
    caller.budget.wait_micros = Some(0);
    let answer = caller.ask(unit, &[]).await?;
    let took = answer.unit.ended.unwrap_or(0.0) - answer.unit.started.unwrap_or(0.0);
    let used = answer.unit.usage.as_deref().map(usage);
    answer.into_text().map(|_| format!("did a small unit in {took:.1} s: {}", used.unwrap_or_default()))
}
