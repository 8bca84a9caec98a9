//! The rules that a unit must meet for its processes to start: its placeholders, and the kernel's limits.

use super::Faults;
use crate::{CommandLine, Item, Items, Name, Plan, Template, Unit, UnitId, limits, variables};

const COMMANDS: [&str; 4] = ["setup", "run", "check", "cleanup"];
const NO_ITEMS: &str =
    "it has a placeholder, and the unit has no items to fill it with; for the text itself, write {{item}}";
const WARM: &str =
    "a warm unit starts once for many items, so it has no placeholders; it reads its items from its standard input";
const WARNINGS: usize = 100;

/// Finds the faults, and returns the warnings.
pub(super) fn check(plan: &Plan, faults: &mut Faults<'_>) -> Vec<String> {
    let (mut warnings, has_shapes) = (Vec::new(), faults.problems.count() == 0);
    for id in plan.ids() {
        let mut rules = Rules { id, unit: &plan[id], has_shapes, faults };
        rules.commands();
        rules.prompt();
        rules.env();
        rules.names();
        if warnings.len() < WARNINGS {
            warnings.extend(warnings_of(&plan[id]));
        }
    }
    warnings
}

struct Rules<'a, 't> {
    id: UnitId,
    unit: &'a Unit,
    has_shapes: bool,
    faults: &'a mut Faults<'t>,
}

impl<'a> Rules<'a, '_> {
    fn report(&mut self, path: &[&str], checked: Result<(), String>) {
        if let Err(why) = checked {
            self.faults.add(self.id, &self.unit.id, path, format_args!("{}: {why}", path[0]));
        }
    }

    /// Tries the items that the map lists, or else one that stands for the others.
    fn try_items(&self, mut test: impl FnMut(Item<'_>) -> Result<(), String>) -> Result<(), String> {
        let items = self.unit.settings.items.as_ref();
        let Some(known) = items.and_then(Items::known) else {
            let fields = self.unit.named_fields().into_iter().map(|field| (field, 0.into()));
            let row = serde_json::Value::Object(fields.collect()).to_string();
            return test(Item { text: if items.is_some_and(Items::has_rows) { &row } else { "0" }, index: 0 });
        };
        let most = if items.is_some_and(Items::is_listed) { usize::MAX } else { 1 };
        known.take(most).enumerate().try_for_each(|(index, text)| test(Item { text: &text, index }))
    }

    fn commands(&mut self) {
        for (field, command) in COMMANDS.into_iter().zip(self.unit.commands()) {
            let Some(argv) = command.map(|command| command.argv()) else { continue };
            let is_plain = |word: &&str| !word.contains('{') && word.len() <= limits::WORD_BYTES;
            if argv.len() > limits::WORDS || !argv.iter().all(is_plain) {
                self.report(&[field], self.command(field, &argv));
            }
        }
    }

    fn command(&self, field: &str, argv: &[&str]) -> Result<(), String> {
        if argv.len() > limits::WORDS {
            return Err(format!("it has more words than the limit of {}", limits::WORDS));
        }
        let line = CommandLine::parse(argv);
        self.has_items_for(line.names_item(), line.fault())?;
        if line.names_item() && self.unit.settings.warm && field != "check" {
            return Err(WARM.into());
        }
        if line.takes_one_item() && self.unit.settings.batch > 1 {
            return Err("with `batch`, a placeholder cannot stand in shell text; pass the items as arguments, as in \
                        [\"sh\", \"-c\", \"wc \\\"$@\\\"\", \"-\", \"{item}\"], or read $FANWAVE_ITEMS_FILE"
                .into());
        }
        let starts = |item: Item<'_>| {
            let invocation = line.invocation(&[item])?;
            let mut words =
                invocation.argv.iter().enumerate().filter(|(position, _)| Some(*position) != invocation.script);
            if words.any(|(_, word)| word.len() > limits::WORD_BYTES) { Err(too_long("an argument")) } else { Ok(()) }
        };
        if line.names_item() { self.try_items(starts) } else { starts(Item { text: "0", index: 0 }) }
    }

    fn has_items_for(&self, names_item: bool, fault: Option<&str>) -> Result<(), String> {
        match (self.unit.lists_items(), fault) {
            (true, Some(fault)) => Err(fault.into()),
            // In a map with other faults no shape is chosen, so it is not known which units list their items.
            (false, _) if names_item && (self.has_shapes || self.unit.settings.items.is_none()) => Err(NO_ITEMS.into()),
            _ => Ok(()),
        }
    }

    fn text(&self, template: &Template<'_>) -> Result<(), String> {
        self.has_items_for(template.names_item(), template.fault().as_deref())?;
        if template.names_item() { self.try_items(|item| template.fill(&[item]).map(drop)) } else { Ok(()) }
    }

    fn prompt(&mut self) {
        if let Some(prompt) = &self.unit.settings.prompt {
            self.report(&["prompt"], self.text(&Template::parse(prompt)));
        }
    }

    fn env(&mut self) {
        for (name, value) in &self.unit.settings.env {
            let template = Template::parse(value);
            let checked = if name.len() + 1 + value.len() > limits::WORD_BYTES {
                Err(too_long("a variable"))
            } else if template.names_item() && self.unit.settings.warm {
                Err(WARM.into())
            } else if template.names_item() && self.unit.settings.batch > 1 {
                Err("with `batch`, a placeholder cannot stand in a variable".into())
            } else {
                self.text(&template)
            };
            self.report(&["env", name], checked);
        }
    }

    fn names(&mut self) {
        let unit = self.unit;
        let outputs = unit.outputs.iter().map(|name| ("outputs", name));
        let inputs = unit.sources().map(|name| ("inputs", name));
        for (field, name) in outputs.chain(inputs).chain(unit.paths.iter().map(|name| ("paths", name))) {
            self.report(&[field, name], self.name(name));
        }
    }

    fn name(&self, name: &Name) -> Result<(), String> {
        let is_too_long =
            || name.len() > limits::PATH_BYTES || name.split('/').any(|part| part.len() > limits::FILE_NAME_BYTES);
        if self.unit.settings.items.is_some() && name.contains('{') && Template::parse(name).names_item() {
            Err(format!(
                "{name:?} has a placeholder, which is not filled there; name the folder that holds the items' files"
            ))
        } else if self.unit.run.is_some() && is_too_long() {
            let (path, part) = (limits::PATH_BYTES, limits::FILE_NAME_BYTES);
            Err(format!("{name:.40?}… is longer than the limit of {path} bytes, or {part} between slashes"))
        } else {
            Ok(())
        }
    }
}

fn too_long(what: &str) -> String {
    format!("{what} is longer than the {} bytes that Linux passes to a program; put it in a file", limits::WORD_BYTES)
}

fn warnings_of(unit: &Unit) -> impl Iterator<Item = String> {
    let of_env = unit.settings.env.iter().filter_map(|(name, value)| {
        if variables::is_fanwaves(name) {
            Some(format!("{name} in the `env` of {} {}", unit.id, variables::why_overridden(name)))
        } else if value.contains("$(") {
            Some(format!("{name} in the `env` of {} keeps its `$(`, as no command is run there", unit.id))
        } else {
            None
        }
    });
    of_env.chain(stray_braces(unit))
}

/// Another tool's placeholder, such as `{}` or `{file}`, in a command that never names its item.
fn stray_braces(unit: &Unit) -> Option<String> {
    let words = unit.run.as_ref().filter(|_| unit.settings.items.is_some() && !unit.settings.warm)?.argv();
    if words.iter().any(|word| {
        word.contains("FANWAVE_ITEM") || word.contains("FANWAVE_FIELD") || Template::parse(word).names_item()
    }) {
        return None;
    }
    let stray = words.iter().find_map(|word| {
        let (before, rest) = word.split_once('{')?;
        let (inner, _) = rest.split_once('}')?;
        (!before.ends_with('$') && inner.chars().all(|c| c.is_ascii_alphanumeric() || "_./#".contains(c)))
            .then_some(inner)
    })?;
    Some(format!("{} never names its item, and {{{stray}}} stays as it is; the placeholder is {{item}}", unit.id))
}
