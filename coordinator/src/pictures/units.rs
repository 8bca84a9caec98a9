//! A page of a run's units, and all about one of them.

use fanwave_core::{Run, UnitState, Waiting};
use fanwave_plan::{Command, UnitId};
use fanwave_proto::v1;

use super::timeline;
use crate::engine::Engine;
use crate::explain::live::UnitViews;
use crate::run_data::RunData;
use crate::views;

const PAGE: usize = 2000;
const LISTED: usize = 50;
const WORDS_CHARS: usize = 4000;
/// A command is shown whole up to here, as somebody may approve it by what they read.
const COMMAND_CHARS: usize = 200_000;

/// Fails if the request names a unit that the run lacks.
pub fn units(engine: &Engine, run: &Run, data: &RunData, asked: &v1::UnitsRequest) -> Result<v1::Units, String> {
    let plan = run.plan();
    let among = match (&asked.read_by, &asked.readers_of, asked.wave) {
        (Some(reader), ..) => &plan[plan.find(reader)?].deps[..],
        (_, Some(dep), _) => plan.readers(plan.find(dep)?),
        (.., Some(wave)) => plan.wave(wave),
        _ => plan.order(),
    };
    let state = asked.state.parse::<UnitState>().ok();
    let part_of_id = asked.id_contains.to_lowercase();
    let is_in = |unit: UnitId, state: UnitState| {
        run.unit_state(unit) == state
            || (state == UnitState::Failed && run.items(unit).is_some_and(|items| items.failed > 0))
    };
    let matches = |unit: &&UnitId| {
        state.is_none_or(|state| is_in(**unit, state))
            && (part_of_id.is_empty() || plan[**unit].id.to_lowercase().contains(&part_of_id))
    };
    let page = among.iter().filter(matches).skip(asked.skip as usize).take(PAGE.min(asked.limit as usize));
    let mut unit_views = UnitViews::new(engine, run, data);
    let named = |&unit: &UnitId| {
        let view = without_lists(unit_views.of(unit));
        v1::NamedUnit { id: view.id.clone(), view: Some(view) }
    };
    Ok(v1::Units { units: page.map(named).collect(), total: among.iter().filter(matches).count() as u32 })
}

/// Its outputs and its items have calls of their own.
fn without_lists(mut view: v1::UnitView) -> v1::UnitView {
    view.results.clear();
    view.items.iter_mut().for_each(|items| items.failed_indices.clear());
    view
}

pub fn unit(engine: &Engine, run: &Run, data: &RunData, id: UnitId, item: Option<u32>) -> v1::UnitDetail {
    let unit = &run.plan()[id];
    let readers = run.plan().readers(id);
    let first = |units: &[UnitId]| views::names(run.plan(), &units[..units.len().min(LISTED)]);
    let words = [("", &unit.settings.prompt), ("", &unit.settings.note), ("What must hold: ", &unit.settings.verify)];
    let commands = ["setup", "run", "check", "cleanup"].into_iter().zip(unit.commands());
    let mut attempts = timeline::attempts_of(run, id, item, LISTED + 1);
    let has_more_attempts = attempts.len() > LISTED;
    attempts.truncate(LISTED);
    v1::UnitDetail {
        view: Some(without_lists(UnitViews::new(engine, run, data).of(id))),
        needs: run.needs(id).to_string(),
        words: words
            .into_iter()
            .filter_map(|(label, text)| Some(format!("{label}{}", shortened(text.as_ref()?, WORDS_CHARS))))
            .collect(),
        commands: commands.filter_map(|(name, command)| Some(named_command(name, command?))).collect(),
        deps: first(&unit.deps),
        dep_count: unit.deps.len() as u32,
        readers: first(readers),
        reader_count: readers.len() as u32,
        attempts,
        has_more_attempts,
        awaits_approval: run.waiting(run.next_task(id)) == Some(Waiting::Approval),
    }
}

fn named_command(name: &str, command: &Command) -> v1::NamedCommand {
    let text = match command {
        Command::Shell(script) => script.to_string(),
        Command::Argv(_) => shlex::try_join(command.argv()).unwrap_or_else(|_| format!("{:?}", command.argv())),
    };
    v1::NamedCommand { name: name.into(), text: shortened(&text, COMMAND_CHARS) }
}

pub(super) fn shortened(text: &str, most: usize) -> String {
    match text.chars().count().checked_sub(most) {
        Some(more @ 1..) => format!("{text:.most$}… ({more} more characters)"),
        _ => text.into(),
    }
}
