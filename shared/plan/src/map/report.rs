//! What `plan --json` prints: the map with its computed fields. It is written as it is worked out,
//! so a large plan is never held twice.

use std::cmp::Reverse;
use std::fmt::Display;

use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::json;
use crate::{Advice, Amount, CriticalPath, Importance, Measure, Plan, Shape, UnitId, UnitMap, UnitSpec};

pub struct Report<'a> {
    map: &'a UnitMap,
    pub plan: &'a Plan,
    pub advice: &'a Advice,
    pub patched: bool,
    /// Wave by wave; within a wave invalidators, then the most read, then by id.
    order: Vec<UnitId>,
}

impl<'a> Report<'a> {
    pub fn new(map: &'a UnitMap, plan: &'a Plan, advice: &'a Advice, patched: bool) -> Self {
        let mut order = plan.by_name().to_vec();
        order.sort_by_cached_key(|&id| {
            (plan[id].wave, !plan[id].settings.is_invalidator, Reverse(plan.readers(id).len() as u32))
        });
        Self { map, plan, advice, patched, order }
    }

    pub fn waves(&self) -> impl Iterator<Item = &[UnitId]> + Clone {
        self.order.chunk_by(|&a, &b| self.plan[a].wave == self.plan[b].wave)
    }

    /// Each clause's id with the units that cite it.
    pub fn coverage(&self) -> Vec<(&str, Vec<&str>)> {
        let mut citing: HashMap<&str, Vec<&str>> = HashMap::default();
        for unit in self.order.iter().map(|&id| &self.plan[id]) {
            for clause in &unit.settings.clauses {
                citing.entry(clause).or_default().push(&unit.id);
            }
        }
        let clauses = self.plan.clauses.iter().map(|clause| clause.id.as_str());
        clauses.map(|id| (id, citing.remove(id).unwrap_or_default())).collect()
    }

    fn steps(&self) -> Vec<&str> {
        let mut steps: Vec<&str> = self.plan.by_name().iter().map(|&id| self.plan[id].step()).collect();
        steps.sort();
        steps.dedup();
        steps
    }

    fn names(&self, units: &'a [UnitId]) -> impl Serialize {
        let plan = self.plan;
        Each(units.iter().map(move |&id| &plan[id].id))
    }

    fn unit(&self, id: UnitId, text: &str, wave_size: usize) -> impl Serialize + use<> {
        #[derive(Serialize)]
        struct Row<G, R> {
            #[serde(flatten)]
            given: UnitSpec,
            wave: u32,
            parallel_group: Option<G>,
            downstream_readers: usize,
            importance: Importance,
            shape: Shape,
            shape_reason: R,
        }
        let unit = &self.plan[id];
        let mut given: UnitSpec = json::parse(text).unwrap_or_default();
        given.importance = None;
        // Inferred edges are shown, except where inputs were inferred from `items` and are not.
        if given.deps.is_none() && (given.inputs.is_some() || unit.deps.is_empty()) {
            given.deps = Some(unit.deps.iter().map(|&dep| self.plan[dep].id.clone()).collect());
        }
        Row {
            given,
            wave: unit.wave,
            parallel_group: (wave_size > 1).then(|| compact_str::format_compact!("W{}", unit.wave)),
            downstream_readers: self.plan.readers(id).len(),
            importance: unit.importance,
            shape: unit.shape,
            shape_reason: unit.shape_rule.reason(),
        }
    }

    fn critical_path(&self, path: &'a CriticalPath) -> impl Serialize {
        #[serde_with::skip_serializing_none]
        #[derive(Serialize)]
        struct Row<N> {
            units: N,
            length: Amount,
            measure: &'static str,
            serial_minutes: Option<Amount>,
            minutes_unknown: Option<N>,
        }
        let (measure, serial_minutes, minutes_unknown) = match &path.measure {
            Measure::Minutes { serial } => ("minutes", Some(Amount(*serial)), None),
            Measure::Units { minutes_unknown } => ("units", None, Some(self.names(minutes_unknown))),
        };
        Row { units: self.names(&path.units), length: Amount(path.length), measure, serial_minutes, minutes_unknown }
    }
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Advisor<R> {
            required: bool,
            reasons: R,
        }
        let (plan, reasons) = (self.plan, self.advice.reasons.iter());
        let (texts, path) = (&self.map.unit_texts(), CriticalPath::of(plan));
        let units =
            self.waves().flat_map(|wave| wave.iter().map(move |&id| self.unit(id, texts[id.index()], wave.len())));
        let mut out = serializer.serialize_map(None)?;
        out.serialize_entry("ask", &plan.ask)?;
        // An empty `clauses` is refused when read, and null is not.
        let clauses = Pairs(plan.clauses.iter().map(|clause| (&clause.id, &clause.text)));
        out.serialize_entry("clauses", &(!plan.clauses.is_empty()).then_some(clauses))?;
        out.serialize_entry("patched", &self.patched)?;
        out.serialize_entry("units", &Each(units))?;
        out.serialize_entry("waves", &Each(self.waves().map(|wave| self.names(wave))))?;
        out.serialize_entry("critical_path", &self.critical_path(&path))?;
        let sentences = Each(reasons.clone().map(|reason| Text(reason.sentence(plan))));
        out.serialize_entry("advisor", &Advisor { required: self.advice.required(), reasons: sentences })?;
        out.serialize_entry("warnings", &Each(self.advice.warnings(plan)))?;
        out.serialize_entry("questions", &Each(reasons.map(|reason| Text(reason.question(plan)))))?;
        out.serialize_entry("coverage", &Pairs(self.coverage().iter().map(|(id, units)| (id, units))))?;
        out.serialize_entry("steps", &self.steps())?;
        out.end()
    }
}

struct Each<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Each<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

struct Pairs<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Pairs<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
