//! Turning names into edges, and the rules that make every edge a data edge.

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};

use super::{Faults, Named};
use crate::plan::implied_inputs;
use crate::{Input, ItemGlob, Items, Name, Origin, Unit, UnitId, names};

pub(super) fn link(units: &mut [Unit], named: Vec<Named>, faults: &mut Faults<'_>) {
    let index = Index::new(units, faults);
    let doubtful: Vec<bool> = named.iter().map(|named| named.doubtful).collect();
    let mut linker = Linker { marks: vec![Mark::default(); units.len()], units, index, doubtful, faults };
    let linked: Vec<_> = named.into_iter().zip(0..).map(|(named, id)| linker.link(UnitId(id), named)).collect();
    for (unit, (deps, inputs)) in units.iter_mut().zip(linked) {
        (unit.deps, unit.inputs) = (deps.into(), inputs.map(Into::into));
    }
}

struct Index {
    ids: HashMap<Name, UnitId>,
    /// Declared outputs only. An implicit output is found by its unit's id.
    declared: HashMap<Name, (UnitId, u32)>,
}

impl Index {
    fn new(units: &[Unit], faults: &mut Faults<'_>) -> Self {
        let mut index = Self { ids: HashMap::with_capacity(units.len()), declared: HashMap::new() };
        let numbered = || units.iter().zip((0..).map(UnitId));
        for (unit, id) in numbered().filter(|(unit, _)| !unit.id.is_empty()) {
            match index.ids.entry(unit.id.clone()) {
                Entry::Vacant(free) => drop(free.insert(id)),
                Entry::Occupied(_) => faults.add(id, &unit.id, &["id"], "an earlier unit has the same id"),
            }
        }
        for (unit, id) in numbered().filter(|(unit, _)| !unit.collects_changes()) {
            for (name, slot) in unit.outputs.iter().zip(0..) {
                if let Some((other, _)) = index.exactly(units, name) {
                    let message = format!("the output {name:?} is also made by {}", units[other.index()].id);
                    faults.add(id, &unit.id, &["outputs", name], message);
                } else {
                    index.declared.insert(name.clone(), (id, slot));
                }
            }
        }
        for (unit, id) in numbered().filter(|(unit, _)| unit.run.is_some()) {
            for name in &unit.outputs {
                if let Some((other, slot)) = index.around(units, name) {
                    let other = &units[other.index()];
                    let folder = &other.output_names()[slot as usize];
                    let message = format!("the output {name:?} is inside {folder:?}, an output of {}", other.id);
                    faults.add(id, &unit.id, &["outputs", name], message);
                }
            }
        }
        index
    }

    fn exactly(&self, units: &[Unit], name: &str) -> Option<(UnitId, u32)> {
        let implicit = |id: &&UnitId| units[id.index()].outputs.is_empty() && units[id.index()].run.is_some();
        self.declared.get(name).copied().or_else(|| self.ids.get(name).filter(implicit).map(|&id| (id, 0)))
    }

    /// The output folder that `name` lies in.
    fn around(&self, units: &[Unit], name: &str) -> Option<(UnitId, u32)> {
        names::folders_of(name).find_map(|folder| self.exactly(units, folder))
    }
}

/// The latest reader that depends on a unit, and the latest that reads it.
#[derive(Clone, Copy, Default)]
struct Mark {
    dep_of: Option<UnitId>,
    read_by: Option<UnitId>,
}

struct Linker<'a, 't> {
    units: &'a [Unit],
    index: Index,
    marks: Vec<Mark>,
    doubtful: Vec<bool>,
    faults: &'a mut Faults<'t>,
}

impl Linker<'_, '_> {
    fn link(&mut self, id: UnitId, named: Named) -> (Vec<UnitId>, Option<Vec<Input>>) {
        let reviewed = self.deps(id, "reviews", &self.units[id.index()].settings.reviews);
        let mut deps = self.deps(id, "deps", named.deps.as_deref().unwrap_or_default());
        deps.extend(&reviewed);
        let names = self.with_items_source(id, &deps, named.inputs).map(|names| self.with_outputs_of(&reviewed, names));
        let Some(names) = self.with_environment_files(id, &deps, names) else { return (deps, None) };
        let inputs: Vec<Input> = names.into_iter().map(|name| self.input(id, name)).collect();
        let unit = &self.units[id.index()];
        for Input { name, origin } in &inputs {
            let Origin::Output { unit: maker, .. } = *origin else { continue };
            let mark = &mut self.marks[maker.index()];
            mark.read_by = Some(id);
            if mark.dep_of == Some(id) {
                continue;
            }
            if named.deps.is_some() {
                let message =
                    format!("it reads {name:?}, which {} makes; add that unit to deps", self.units[maker.index()].id);
                self.faults.add(id, &unit.id, &["inputs", name], message);
            } else {
                mark.dep_of = Some(id);
                deps.push(maker);
            }
        }
        let needs_no_reading = |dep: &Unit| dep.is_silent() || dep.is_reviewer();
        let unread = |dep: &&UnitId| {
            self.marks[dep.index()].read_by != Some(id)
                && !self.doubtful[dep.index()]
                && !needs_no_reading(&self.units[dep.index()])
        };
        for dep in deps.iter().filter(unread).filter(|_| !named.doubtful) {
            let dep = &self.units[dep.index()];
            let message =
                format!("it depends on {} but reads none of its outputs, such as {:?}", dep.id, dep.output_names()[0]);
            self.faults.add(id, &unit.id, &["deps", &dep.id], message);
        }
        (deps, Some(inputs))
    }

    /// `field` is where the unit names them.
    fn deps(&mut self, id: UnitId, field: &str, names: &[Name]) -> Vec<UnitId> {
        let mut deps = Vec::with_capacity(names.len());
        for name in names {
            let message = match self.index.ids.get(name) {
                Some(&dep) if self.units[dep.index()].collects_changes() => {
                    format!("it depends on {name}, whose output \".\" no unit can read; give that unit named outputs")
                }
                Some(&dep) if dep != id => {
                    if self.marks[dep.index()].dep_of.replace(id) != Some(id) {
                        deps.push(dep);
                    }
                    continue;
                }
                Some(_) => "it depends on itself".to_owned(),
                None => {
                    let hint = self.faults.did_you_mean(name, self.units.iter().map(|unit| unit.id.as_str()));
                    format!("it depends on {name:?}, which is not a unit{hint}")
                }
            };
            self.faults.add(id, &self.units[id.index()].id, &[field, name], message);
        }
        deps
    }

    fn input(&mut self, id: UnitId, name: Name) -> Input {
        let unit = &self.units[id.index()];
        let around =
            || self.index.around(self.units, &name).filter(|_| unit.run.is_some() || unit.settings.prompt.is_some());
        let writes_beside_items = unit.run.is_some() && unit.settings.items.is_some() && !unit.outputs.is_empty();
        let origin = match self.index.exactly(self.units, &name).or_else(around) {
            // Tasks may write beside their items, as only what they create or change there is collected.
            Some((maker, _)) if maker == id && writes_beside_items => Origin::Source,
            Some((maker, _)) if maker == id => {
                let why = if unit.outputs.is_empty() { " (its standard output has its id for a name)" } else { "" };
                self.faults.add(id, &unit.id, &["inputs", &name], format!("it reads its own output {name:?}{why}"));
                Origin::Source
            }
            Some((unit, slot)) => Origin::Output { unit, slot },
            None => Origin::Source,
        };
        Input { name, origin }
    }

    fn outputs_of(&self, deps: &[UnitId]) -> Vec<Name> {
        implied_inputs(self.units, deps).map(|input| input.name).collect()
    }

    fn with_outputs_of(&self, deps: &[UnitId], mut inputs: Vec<Name>) -> Vec<Name> {
        let mut more = self.outputs_of(deps);
        more.retain(|name| !inputs.contains(name));
        inputs.append(&mut more);
        inputs
    }

    fn with_environment_files(&self, id: UnitId, deps: &[UnitId], given: Option<Vec<Name>>) -> Option<Vec<Name>> {
        let files = self.units[id.index()].environment_files();
        if files.is_empty() {
            return given;
        }
        let mut inputs = given.unwrap_or_else(|| self.outputs_of(deps));
        inputs.extend_from_slice(files);
        Some(inputs)
    }

    /// The inputs' names. The file or folder that the items come from is one of them even if the
    /// author left it out.
    fn with_items_source(&self, id: UnitId, deps: &[UnitId], given: Option<Box<[Name]>>) -> Option<Vec<Name>> {
        let items = self.units[id.index()].settings.items.as_ref();
        let Some(source) = items.and_then(Items::read_from) else { return given.map(Into::into) };
        let mut inputs: Vec<Name> = given.map_or_else(|| self.outputs_of(deps), Into::into);
        let glob = match items {
            Some(Items::Glob { glob, from: None, .. }) => ItemGlob::new(glob).ok(),
            _ => None,
        };
        let has_items = |input: &Name| {
            let may_match = glob.as_ref().is_some_and(|glob| glob.selects(input) || glob.may_be_inside(input));
            may_match || *input == source || names::inside(&source, input).is_some()
        };
        let is_made =
            self.index.exactly(self.units, &source).or_else(|| self.index.around(self.units, &source)).is_some();
        if !inputs.iter().any(has_items) {
            inputs.push(source);
        }
        // The submitter reads a table of the user's, and sends the files that it names.
        let names_files = items.is_some_and(|items| !items.file_fields().is_empty());
        if names_files && !is_made && !inputs.iter().any(|input| input == names::WHOLE_FOLDER) {
            inputs.push(names::WHOLE_FOLDER.into());
        }
        Some(inputs)
    }
}
