//! `plan`.

use std::fmt::Write;

use anyhow::Context;

use fanwave_plan::{Advice, CriticalPath, Measure, Micros, Report, UnitId};

use super::review::review;
use crate::args::{self, Capacity, Global, Submit};
use crate::map_file::{self, Checked, Form, LoadOptions};
use crate::recipe_store;
use crate::repository::Repository;
use crate::show::{self, chain, count, some, table};
use crate::submit::{ModelCaller, Orders};

/// A person reads no more rows than this. `--json` has them all.
pub const ROWS: usize = 200;
const LINES: usize = 20;

pub async fn plan(global: &Global, args: &args::Plan) -> anyhow::Result<()> {
    let mut checked = Checked::load(&args.map, LoadOptions { with_completed: true, ..Default::default() })?;
    if args.review {
        checked = review(&mut ModelCaller::new(global, &args.models), checked).await?;
    }
    match (&args.save_recipe, &checked.form) {
        (Some(name), Form::Steps(steps, _)) => {
            show::note(format_args!("Saved the recipe {name} in {}", recipe_store::save(name, steps)?.display()))
        }
        (Some(_), _) => anyhow::bail!("--save-recipe takes a step plan or a task card"),
        (None, _) => {}
    }
    if let Some(unit) = &args.brief {
        return print_brief(checked, args, unit);
    }
    print(checked, args.review || args.map.apply_patch.is_some(), global.json, args.waves)
}

fn print_brief(checked: Checked, args: &args::Plan, id: &str) -> anyhow::Result<()> {
    let Checked { mut plan, form, .. } = checked;
    let mut orders = Orders::new(&Submit::default(), &map_file::folder_of(&args.map.file), &Capacity::default())?;
    let repository = Repository::for_plan(&plan, &orders.dir, args.repo.as_deref().or(form.repository()))?;
    let checkout = repository.as_ref().map(|repository| repository.outline(&plan)).transpose()?.flatten();
    checkout.iter().for_each(|checkout| plan.bind(checkout));
    orders.repository = repository.map(|repository| repository.root);
    let unit = plan.find(id).map_err(anyhow::Error::msg)?;
    let reader = plan[unit].clone();
    let (assignment, inputs) =
        fanwave_coordinator::preview(plan, checkout, unit, |name| !orders.describes(name, &reader));
    let brief = fanwave_worker::preview_brief(assignment, inputs)?;
    Ok(show::print(brief.with_context(|| format!("{id} is no model unit, so it has no brief"))?)?)
}

pub fn print(checked: Checked, patched: bool, json: bool, only_waves: bool) -> anyhow::Result<()> {
    // The process is about to exit, and freeing a large plan piece by piece takes a while.
    let Checked { map, plan, thresholds, form, .. } = Box::leak(Box::new(checked));
    let folders = if let Form::Folder(folder) = &*form { folder.with_deeper() } else { Vec::new() };
    let advice = Advice::on(plan, thresholds);
    let mut report = Report::new(map, plan, &advice, patched);
    let completed = folders.iter().flat_map(|folder| &folder.rows).filter(|row| row.is_completed);
    report.completed = (!folders.is_empty()).then(|| completed.map(|row| row.id()).collect());
    Ok(match &*form {
        Form::Steps(steps, _) if only_waves => show::print_json(&steps.waves()),
        _ if only_waves => show::print_json(
            &report.waves().map(|wave| wave.iter().map(|&unit| &plan[unit].id).collect()).collect::<Vec<Vec<_>>>(),
        ),
        _ if json => show::print_with(|out| report.write_json(out)),
        form => show::print(describe(&report, matches!(form, Form::Map))?),
    }?)
}

pub fn rows_left_out(units: usize) -> String {
    if units > ROWS { format!("and {} more; --json has them all\n", units - ROWS) } else { String::new() }
}

fn describe(report: &Report<'_>, is_gated: bool) -> Result<String, std::fmt::Error> {
    let plan = report.plan;
    let mut out = String::new();
    let names = |units: &[UnitId]| some(units.iter().map(|&unit| &plan[unit].id), units.len());
    if let Some(ask) = &plan.ask {
        writeln!(out, "{ask}\n")?;
    }
    let row = |&id: &UnitId| {
        let unit = &plan[id];
        let settings = &unit.settings;
        let marks = [
            (settings.is_invalidator, "invalidator"),
            (settings.irreversible, "irreversible"),
            (settings.local_only, "local"),
        ];
        let marks = marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark.to_owned());
        [
            unit.wave.to_string(),
            unit.id.to_string(),
            settings.unit_type.map_or_else(
                || if unit.is_model() { "model" } else { "command" }.to_owned(),
                |unit_type| unit_type.to_string(),
            ),
            unit.shape.to_string(),
            unit.importance.to_string(),
            settings.needs.to_string(),
            unit.minutes.map(|minutes| Micros::from_minutes(minutes).to_string()).unwrap_or_default(),
            names(&unit.deps),
            marks
                .chain(report.status(id).map(String::from))
                .chain(settings.item_count.map(|items| count(items, "item")))
                .collect::<Vec<_>>()
                .join(", "),
        ]
    };
    let header = ["WAVE", "UNIT", "TYPE", "SHAPE", "IMPORTANCE", "NEEDS", "TIME", "AFTER", ""];
    writeln!(
        out,
        "{}\n{}",
        table(header, report.waves().flatten().take(ROWS).map(row)),
        rows_left_out(plan.units.len())
    )?;
    let widest = report.waves().map(<[_]>::len).max().unwrap_or(0);
    writeln!(
        out,
        "Waves: {} in {}, at most {widest} side by side",
        count(plan.units.len(), "unit"),
        count(plan.wave_count(), "wave")
    )?;
    let path = CriticalPath::of(plan);
    let length = match &path.measure {
        Measure::Minutes { serial } => {
            format!("{}, of {} in all", Micros::from_minutes(path.length), Micros::from_minutes(*serial))
        }
        Measure::Units { minutes_unknown } => {
            format!("{}; no minutes are stated for {}", count(path.units.len(), "unit"), names(minutes_unknown))
        }
    };
    let ids: Vec<_> = path.units.iter().map(|&unit| &plan[unit].id).collect();
    writeln!(out, "Critical path: {} ({length})", chain(&ids, ids.len()))?;
    for (clause, units) in report.coverage().into_iter().take(ROWS) {
        writeln!(out, "Clause {clause}: {}", some(&units, units.len()))?;
    }
    let verdict = match (report.advice.required(), !is_gated || plan.units.iter().all(|unit| unit.run.is_some())) {
        (false, _) => "no review is needed",
        (true, true) => "a review is advised",
        (true, false) => "a review is required",
    };
    writeln!(out, "Advisor: {verdict}")?;
    for reason in report.advice.reasons.iter().take(LINES) {
        writeln!(out, "  {}. {}", reason.sentence(plan), reason.question(plan))?;
    }
    report.advice.warnings(plan).take(LINES).try_for_each(|warning| writeln!(out, "Warning: {warning}"))?;
    Ok(out)
}
