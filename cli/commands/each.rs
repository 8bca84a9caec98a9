//! `each`: a map of one unit, written from the command line.

use std::path::Path;

use anyhow::Context;
use fanwave_plan::{
    Amount, Command, Count, EnvironmentSpec, ItemGlob, Items, Name, NeedsSpec, Tally, UnitSpec, limits, names,
    real_path, text, variables,
};

use crate::args::{Capacity, Each, EachEnvironment, EachItems, Global};
use crate::exit::Exit;
use crate::map_file::Checked;
use crate::show::note;
use crate::submit::{self, Job, Orders};
use crate::text_file;

pub async fn each(global: &Global, args: Each) -> anyhow::Result<Exit> {
    let mut orders = Orders {
        each_allows: Some(args.allow_failures),
        ..Orders::new(&args.submit, Path::new("."), &Capacity::default())?
    };
    let inputs: Vec<Name> = args.input.iter().map(Name::from).collect();
    if args.output.is_some() {
        orders.out.get_or_insert(orders.dir.clone());
    }
    let Some(items) = items(&args.items, &args.files, &orders.dir)? else { return Ok(Exit::Done) };
    let needs = &args.needs;
    let [cpu, ram_gb, disk_gb, minutes, vram_gb] =
        [needs.cpu, needs.ram_gb, needs.disk_gb, needs.minutes, needs.vram_gb].map(|amount| amount.map(Amount));
    let (gpu, gpus, capabilities) = (needs.gpu.then_some(true), needs.gpus.map(Tally), Some(needs.capability.clone()));
    // The other items' outputs are still wanted, so the unit completes and the exit status tells of failures.
    let allowed = args.max_failures.map_or(limits::ITEMS_PER_UNIT, |stop| stop.saturating_sub(1));
    // A unit's id is a name that inputs can mean.
    let is_taken = inputs.iter().chain(&items.read_from()).any(|input| input.split('/').next() == Some("each"));
    let unit = UnitSpec {
        id: Some(if is_taken { "each-item" } else { "each" }.into()),
        run: Some(Command::Argv(spell_out(&args.command))),
        inputs: Some(inputs),
        outputs: Some(vec![args.output.as_deref().unwrap_or(names::WHOLE_FOLDER).into()]),
        items: Some(items),
        batch: args.batch.map(Count),
        allow_failures: Some(Tally(allowed)),
        max_failures: args.max_failures.map(Count),
        retries: args.retries.map(Tally),
        environment: environment(&args.environment),
        timeout_minutes: args.timeout_minutes.map(Amount),
        needs: Some(NeedsSpec {
            cpu,
            ram_gb,
            disk_gb,
            minutes,
            gpu,
            gpus,
            vram_gb,
            capabilities,
            scale_up: Some(needs.scale_up),
            local_only: None,
        }),
        ..UnitSpec::default()
    };
    let checked = Checked::of_unit(unit)?;
    submit::run(
        global,
        Job::new(checked, &format!("each {}", args.command[0]), orders, &args.submit),
        args.submit.detach,
        None,
    )
    .await
}

fn environment(args: &EachEnvironment) -> Option<EnvironmentSpec> {
    let spec = EnvironmentSpec {
        python: args.python.clone(),
        setup: args.setup.as_deref().map(|script| Command::Shell(script.into())),
        image: args.image.clone(),
        files: Some(args.setup_file.clone()),
    };
    (spec.python.is_some() || spec.setup.is_some() || spec.image.is_some()).then_some(spec)
}

/// `None` for a list with nothing in it.
fn items(args: &EachItems, files: &[String], dir: &Path) -> anyhow::Result<Option<Items>> {
    if let Some(glob) = args.glob.clone() {
        let pattern = ItemGlob::new(&glob).map_err(anyhow::Error::msg).context("--glob")?;
        // From the whole folder, a match that is a link brings its target. But no link is entered on the way down.
        let is_behind_link = real_path(&dir.join(pattern.folder())) != dir.join(pattern.folder());
        let from = if is_behind_link { pattern.folder() } else { names::WHOLE_FOLDER };
        return Ok(Some(Items::Glob { glob, from: Some(from.into()), stream: false }));
    }
    if let Some(csv) = args.csv.clone() {
        return Ok(Some(Items::Csv { csv, files: files.into() }));
    }
    if let Some(jsonl) = args.jsonl.clone() {
        return Ok(Some(Items::Jsonl { jsonl, files: files.into() }));
    }
    let Some(file) = &args.lines else { return Ok(args.range.clone().map(|range| Items::Range { range })) };
    let list = text_file::read(if file == "-" { Path::new("/dev/stdin") } else { file })?;
    Ok(Some(text::lines(&list).map(String::from).collect::<Vec<_>>())
        .filter(|lines| !lines.is_empty())
        .map(Items::List))
}

/// Writes each `{}` as `{item}`, and `{{}}` as `{}`. Beside `{item}` itself, a `{}` may be jq's, Python's or
/// find's, so there it is filled only as a whole argument, and is otherwise left with a warning.
fn spell_out(command: &[String]) -> Box<[Name]> {
    let names_item = command.iter().any(|word| word.contains("{item}") || variables::mentions(word, "FANWAVE_ITEM"));
    let has_own_use = command.iter().any(|word| takes_braces(word));
    let spelled = |word: &String| {
        let mut pieces: Vec<String> = word.split("{{}}").map(String::from).collect();
        if !names_item || (word == "{}" && !has_own_use) {
            pieces.iter_mut().for_each(|piece| *piece = piece.replace("{}", "{item}"));
        } else if pieces.iter().any(|piece| piece.contains("{}")) {
            note(format_args!(
                "warning: the {{}} in {word:.60?} stays as it is; write {{item}} for the item, or {{{{}}}} for the text"
            ));
        }
        pieces.join("{}").into()
    };
    command.iter().map(spelled).collect()
}

/// Whether this word of `find` or `xargs` gives `{}` a meaning of their own.
fn takes_braces(word: &str) -> bool {
    matches!(word, "-exec" | "-execdir" | "-I" | "-I{}")
}
