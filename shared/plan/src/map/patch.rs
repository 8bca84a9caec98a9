//! Patches: a reviewer's changes to a map, applied whole or not at all.

use std::collections::BTreeSet;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::{self, Field};
use crate::problem::Collector;
use crate::spec::read;
use crate::{Links, Name, Plan, Problems, Speed, Thresholds, UnitMap, UnitSpec, UnitType, names};

const ENVELOPE: &[&str] = &["patch", "granularity", "reframe", "mistakes", "reasons"];

type Apply = for<'t> fn(&mut Patcher<'t>, &Entry<'t>) -> Option<()>;

/// Each op with its fields, in the order of application.
const OPS: &[(&str, &[&str], Apply)] = &[
    ("split", &["id", "into", "reason"], |patcher, entry| patcher.split(entry)),
    ("cut_edges", &["from", "to", "reason"], |patcher, entry| patcher.cut_edge(entry)),
    ("retier", &["id", "type", "speed", "reason"], |patcher, entry| patcher.retier(entry)),
    ("dispatch", &["id", "dispatch_hint", "reason"], |patcher, entry| patcher.dispatch(entry)),
    ("needs", &["id", "needs", "reason"], |patcher, entry| patcher.needs(entry)),
];

impl UnitMap {
    /// Applies `patch` to this map, whose checked form is `plan`. Places in problems are the patch's.
    pub fn patched(
        &self,
        plan: &Plan,
        patch: &str,
        links: Links,
        thresholds: &Thresholds,
    ) -> Result<(UnitMap, Plan), Problems> {
        let units = plan.ids().map(|unit| with_edges_spelt_out(plan, unit, self.spec(unit))).collect();
        let mut patcher = Patcher { units, problems: Collector::new(patch) };
        patcher.apply(patch);
        patcher.problems.finish()?;
        let map = UnitMap::from_parts(plan.ask.as_deref(), &plan.clauses, &plan.tree_rules, &patcher.units);
        let plan = map.check(links, thresholds).map_err(|mut problems| {
            for problem in &mut problems.errors {
                problem.place = None;
                problem.message.insert_str(0, "after the patch, ");
            }
            problems
        })?;
        Ok((map, plan))
    }
}

/// The short form leaves out `deps` or `inputs`, and ops rewrite both.
fn with_edges_spelt_out(plan: &Plan, unit: crate::UnitId, spec: UnitSpec) -> UnitSpec {
    let for_tasks = plan.inputs(unit).enumerate().filter(|(position, _)| !plan[unit].builds_with_input(*position));
    UnitSpec {
        deps: Some(plan[unit].deps.iter().map(|&dep| plan[dep].id.clone()).collect()),
        inputs: Some(for_tasks.map(|(_, input)| input.name).collect()),
        ..spec
    }
}

struct Patcher<'t> {
    units: Vec<UnitSpec>,
    problems: Collector<'t>,
}

struct Entry<'t> {
    op: &'static str,
    object: &'t str,
    /// The unit that the entry is about, for messages.
    subject: Option<Name>,
    fields: Vec<Field<'t>>,
}

impl<'t> Entry<'t> {
    fn get(&self, name: &str) -> Option<&'t str> {
        self.fields.iter().find(|field| field.name == name).map(|field| field.value)
    }
}

impl<'t> Patcher<'t> {
    fn apply(&mut self, patch: &'t str) -> Option<()> {
        let mut fields = json::top_fields(patch, "a patch", &mut self.problems)?;
        if fields.iter().any(|field| field.name == "patch") {
            let envelope = json::known_fields(fields, ENVELOPE, None, &mut self.problems);
            let ops = envelope.iter().find(|field| field.name == "patch")?.value;
            fields = self.expect(json::fields(ops), ops, "patch")?;
        }
        let known: Vec<&str> = OPS.iter().map(|(op, ..)| *op).collect();
        let ops = json::known_fields(fields, &known, None, &mut self.problems);
        for &(op, known, apply) in OPS {
            let Some(list) = ops.iter().find(|field| field.name == op) else { continue };
            for object in self.expect(json::elements(list.value), list.value, op).unwrap_or_default() {
                let Some(fields) = self.expect(json::fields(object), object, op) else { continue };
                let subject: Option<Name> = json::parse(json::locate(object, &["id"])).ok();
                let fields = json::known_fields(fields, known, subject.as_deref(), &mut self.problems);
                apply(self, &Entry { op, object, subject, fields });
            }
        }
        Some(())
    }

    fn expect<T>(&mut self, read: serde_json::Result<T>, at: &'t str, label: &str) -> Option<T> {
        read.map_err(|error| self.problems.add(None, at, format!("{label}: {}", json::describe(&error)))).ok()
    }

    fn fault<T>(&mut self, entry: &Entry<'t>, at: &'t str, message: impl std::fmt::Display) -> Option<T> {
        self.problems.add(entry.subject.as_deref(), at, format!("{}: {message}", entry.op));
        None
    }

    /// `None` if the field is faulty, `Some(None)` if it is absent.
    fn optional<T: DeserializeOwned>(&mut self, entry: &Entry<'t>, name: &str) -> Option<Option<T>> {
        let Some(value) = entry.get(name) else { return Some(None) };
        json::parse(value).map_or_else(|message| self.fault(entry, value, format!("{name}: {message}")), Some)
    }

    fn required(&mut self, entry: &Entry<'t>, name: &str) -> Option<&'t str> {
        entry.get(name).or_else(|| self.fault(entry, entry.object, format!("the field {name:?} is missing")))
    }

    fn unit(&mut self, entry: &Entry<'t>, field: &str) -> Option<usize> {
        let at = self.required(entry, field)?;
        let id: Name = self.optional(entry, field)??;
        self.position(&id).or_else(|| self.fault(entry, at, format!("there is no unit {id:?}")))
    }

    fn position(&self, id: &str) -> Option<usize> {
        self.units.iter().position(|unit| unit.id.as_deref() == Some(id))
    }

    fn split(&mut self, entry: &Entry<'t>) -> Option<()> {
        let index = self.unit(entry, "id")?;
        let parent = self.units[index].clone();
        let into = self.required(entry, "into")?;
        let objects = json::elements(into).unwrap_or_default();
        if objects.len() < 2 {
            return self.fault(entry, into, "`into` must be a list of two or more units");
        }
        let children: Vec<_> = objects.into_iter().map(|object| self.child(entry, &parent, object)).collect();
        let children: Vec<UnitSpec> = children.into_iter().collect::<Option<_>>()?;
        self.check_division(entry, into, &parent, &children)?;
        for reader in self.units.iter_mut().filter(|unit| unit.deps.iter().flatten().any(|dep| *dep == id_of(&parent)))
        {
            rewire(reader, &parent, &children);
        }
        self.units.splice(index..=index, children);
        Some(())
    }

    fn child(&mut self, entry: &Entry<'t>, parent: &UnitSpec, object: &'t str) -> Option<UnitSpec> {
        let own = read::unit(object, &mut self.problems)?.spec;
        let step = parent.parent_id.clone().unwrap_or_else(|| id_of(parent));
        let Some(id) = own.id.clone() else { return self.fault(entry, object, "a child has no id") };
        let number = id.strip_prefix(step.as_str()).and_then(|rest| rest.strip_prefix('.'));
        if !number.is_some_and(|number| !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())) {
            return self.fault(entry, object, format!("the child {id:?} must be named {step}.<number>"));
        }
        if self.position(&id).is_some() {
            return self.fault(entry, object, format!("the id {id:?} is taken"));
        }
        if own.outputs.as_ref().is_none_or(Vec::is_empty) {
            return self.fault(entry, object, format!("the child {id:?} needs its own outputs"));
        }
        let inherited = UnitSpec { parent_id: Some(step), paths: Some(Vec::new()), ..parent.clone() };
        Some(overlay(&inherited, &own))
    }

    fn check_division(
        &mut self,
        entry: &Entry<'t>,
        at: &'t str,
        parent: &UnitSpec,
        children: &[UnitSpec],
    ) -> Option<()> {
        let before = self.problems.count();
        let mut left: BTreeSet<&Name> = parent.paths.iter().flatten().collect();
        for path in children.iter().flat_map(|child| child.paths.iter().flatten()) {
            if !left.remove(path) {
                self.fault::<()>(entry, at, format!("the path {path:?} is not the parent's, or goes to two children"));
            }
        }
        for path in left {
            self.fault::<()>(entry, at, format!("no child takes the path {path:?}"));
        }
        for output in parent.outputs.iter().flatten() {
            if !children.iter().any(|child| makes(child, output)) {
                self.fault::<()>(entry, at, format!("no child makes the output {output:?}"));
            }
        }
        (self.problems.count() == before).then_some(())
    }

    fn cut_edge(&mut self, entry: &Entry<'t>) -> Option<()> {
        let (from, to) = (self.unit(entry, "from"), self.unit(entry, "to"));
        let (from, to) = (self.units[from?].clone(), to?);
        let reader = &mut self.units[to];
        if reader.deps.get_or_insert_default().extract_if(.., |dep| *dep == id_of(&from)).count() == 0 {
            let message = format!("{} does not depend on {}", id_of(reader), id_of(&from));
            return self.fault(entry, entry.object, message);
        }
        reader.inputs.get_or_insert_default().retain(|input| !makes(&from, input));
        Some(())
    }

    fn retier(&mut self, entry: &Entry<'t>) -> Option<()> {
        let index = self.unit(entry, "id");
        let (unit_type, speed) = (self.optional(entry, "type"), self.optional(entry, "speed"));
        let reason: String = self.optional(entry, "reason")?.unwrap_or_default();
        let (index, unit_type, speed) = (index?, unit_type?, speed?);
        if unit_type.is_none() && speed.is_none() {
            return self.fault(entry, entry.object, "give a type or a speed");
        }
        if speed == Some(Speed::Frontier) && reason.trim().is_empty() {
            return self.fault(entry, entry.object, "the frontier tier needs a reason");
        }
        self.units[index] = overlay(&self.units[index], &UnitSpec { unit_type, speed, ..UnitSpec::default() });
        Some(())
    }

    fn dispatch(&mut self, entry: &Entry<'t>) -> Option<()> {
        let index = self.unit(entry, "id")?;
        // Only a null that is spelt out clears the hint.
        if json::locate(entry.object, &["dispatch_hint"]) != "null" {
            self.required(entry, "dispatch_hint")?;
        }
        self.units[index].dispatch_hint = self.optional(entry, "dispatch_hint")?;
        Some(())
    }

    fn needs(&mut self, entry: &Entry<'t>) -> Option<()> {
        let index = self.unit(entry, "id")?;
        let object = self.required(entry, "needs")?;
        let changes = read::needs(object, entry.subject.as_deref(), &mut self.problems);
        let needs = self.units[index].needs.get_or_insert_default();
        *needs = overlay(needs, &changes);
        Some(())
    }
}

fn id_of(unit: &UnitSpec) -> Name {
    unit.id.clone().unwrap_or_default()
}

fn makes(unit: &UnitSpec, input: &str) -> bool {
    match unit.outputs.as_deref() {
        None | Some([]) => id_of(unit) == input,
        Some(outputs) => outputs.iter().any(|output| {
            let output = names::relative_path(output).filter(|_| unit.run.is_some()).unwrap_or_else(|| output.clone());
            output == input || (unit.run.is_some() && names::inside(input, &output).is_some())
        }),
    }
}

/// Points a reader of `parent` at the children that it reads, and at those that review them.
fn rewire(reader: &mut UnitSpec, parent: &UnitSpec, children: &[UnitSpec]) {
    let (deps, inputs) = (reader.deps.get_or_insert_default(), reader.inputs.get_or_insert_default());
    deps.retain(|dep| *dep != id_of(parent));
    for child in children {
        let reviews = child.unit_type == Some(UnitType::Review);
        if reviews {
            let unread: Vec<_> =
                child.outputs.iter().flatten().filter(|name| !inputs.contains(name)).cloned().collect();
            inputs.extend(unread);
        }
        if inputs.iter().any(|input| makes(child, input)) {
            deps.push(id_of(child));
        }
    }
}

/// `base` with every field that `top` gives replaced.
fn overlay<T: Serialize + DeserializeOwned>(base: &T, top: &T) -> T {
    let object = |value: &T| match serde_json::to_value(value) {
        Ok(Value::Object(object)) => object,
        _ => unreachable!("specs are objects"),
    };
    let mut merged = object(base);
    merged.extend(object(top));
    serde_json::from_value(Value::Object(merged)).expect("each field came from a value of this type")
}
