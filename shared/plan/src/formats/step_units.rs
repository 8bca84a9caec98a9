//! Turning a step plan into a unit map, with the text of its card and the scopes of the recipes.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::steps::{Step, StepNeeds, as_names};
use super::{Card, Recipes, StepKind, Steps};
use crate::{Name, NeedsSpec, UnitMap, UnitSpec, Worktree, names};

impl Steps {
    /// An input that is no card field, no other step's output and no file in `folder` is words.
    pub fn lower(&self, card: &Card, recipes: &Recipes, folder: &Path, has_repository: bool) -> UnitMap {
        let mut makers: HashMap<&str, usize> = HashMap::default();
        let outputs: Vec<Vec<Name>> =
            (0..).zip(&self.steps).map(|(position, step)| step.own_outputs(position, &mut makers)).collect();
        let positions: HashMap<&str, usize> = self.steps.iter().map(|step| step.id.as_str()).zip(0..).collect();
        let lower = |(position, step): (usize, &Step)| {
            let earlier = |name: &String| {
                let maker = name.strip_prefix("step:").and_then(|id| positions.get(id)).or(makers.get(name.as_str()));
                maker.copied().filter(|&maker| self.waves[maker] < self.waves[position])
            };
            let mut seen = HashSet::default();
            let deps =
                step.deps.iter().map(|dep| positions[dep.as_str()]).chain(step.inputs.iter().filter_map(earlier));
            let mut inputs: Vec<Name> =
                deps.filter(|&dep| seen.insert(dep)).flat_map(|dep| outputs[dep].clone()).collect();
            let named = step.inputs.iter().filter(|name| earlier(name).is_none() && card.field(name).is_none());
            let read = step
                .paths
                .iter()
                .filter(|path| !step.kind.writes() && !path.starts_with('/'))
                .chain(step.relative_paths_of(card));
            let is_file = |name: &&String| {
                !makers.contains_key(name.as_str())
                    && names::relative_path(name).is_some_and(|path| folder.join(path).exists())
            };
            let (files, words): (Vec<_>, Vec<_>) = named.chain(read).partition(is_file);
            inputs.extend(files.into_iter().map(Name::from));
            let (inputs, outputs) = (Some(inputs).filter(|inputs| !inputs.is_empty()), Some(outputs[position].clone()));
            UnitSpec {
                inputs,
                outputs,
                prompt: Some(step.prompt(card, recipes, &words)),
                ..step.unit(card, has_repository)
            }
        };
        UnitMap::from_units(
            card.field("ask").as_deref(),
            &[],
            &self.steps.iter().enumerate().map(lower).collect::<Vec<_>>(),
        )
    }
}

impl Step {
    /// If the step reads the card's paths, those of them that may be files beside the card.
    fn relative_paths_of<'a>(&self, card: &'a Card) -> impl Iterator<Item = &'a String> {
        let reads = self.inputs.iter().any(|input| input == "paths");
        let paths = if reads { card.paths() } else { &[] };
        paths.iter().filter(|path| !path.starts_with('/'))
    }

    /// A unit needs an output, and one that no other unit has.
    fn own_outputs<'a>(&'a self, position: usize, makers: &mut HashMap<&'a str, usize>) -> Vec<Name> {
        let own = |name: &'a String| match *makers.entry(name).or_insert(position) == position {
            true => name.into(),
            false => format!("{} of {}", name, self.id).into(),
        };
        Some(self.outputs.iter().map(own).collect::<Vec<Name>>())
            .filter(|names| !names.is_empty())
            .unwrap_or_else(|| vec![format!("notes of {}", self.id).into()])
    }

    fn prompt(&self, card: &Card, recipes: &Recipes, words: &[&String]) -> String {
        // What the card forbids binds every step, and its failing cases those that write or run tests.
        let always = ["denied"]
            .into_iter()
            .chain(matches!(self.kind, StepKind::Code | StepKind::TestRun).then_some("red_cases"));
        let asked = self
            .inputs
            .iter()
            .map(String::as_str)
            .chain(always.filter(|name| !self.inputs.iter().any(|input| input == name)));
        let fields = asked
            .filter(|name| *name != "ask")
            .filter_map(|name| Some(format!("{}: {}", Card::label(name), card.field(name)?)));
        let read = self
            .paths
            .iter()
            .filter(|path| !self.kind.writes() && path.starts_with('/'))
            .map(|path| format!("Read {path}"));
        let words = words.iter().map(|words| format!("Work from: {words}"));
        [recipes.scope(self.kind)].into_iter().chain(fields).chain(read).chain(words).collect::<Vec<_>>().join("\n\n")
    }

    fn unit(&self, card: &Card, has_repository: bool) -> UnitSpec {
        let StepNeeds { cpu, ram_gb, gpu, disk_gb, ref tools, .. } = self.needs;
        let paths = as_names(if self.kind.writes() { &self.paths } else { &[] });
        let worktree = if self.kind == StepKind::Code && paths.is_empty() { Worktree::Write } else { Worktree::Read };
        UnitSpec {
            id: Some(self.id.clone()),
            unit_type: Some(self.kind.unit_type()),
            worktree: has_repository.then_some(worktree),
            paths: Some(paths),
            irreversible: (self.kind == StepKind::Ship).then_some(true),
            check: card.check().filter(|_| self.kind == StepKind::TestRun),
            needs: Some(NeedsSpec {
                cpu: Some(cpu),
                ram_gb: Some(ram_gb),
                disk_gb: Some(disk_gb),
                gpu: Some(gpu),
                capabilities: Some(tools.clone()),
                ..NeedsSpec::default()
            }),
            ..UnitSpec::default()
        }
    }
}
