//! What `plan --json` prints: the map with its computed fields. It is written as it is worked out,
//! so a large plan is never held twice.

use std::cmp::Reverse;
use std::fmt::Display;
use std::io::{self, Write};

use foldhash::HashMap;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::{Advice, Amount, CriticalPath, Importance, Measure, Plan, Shape, UnitId, UnitMap, UnitSpec};

pub struct Report<'a> {
    map: &'a UnitMap,
    pub plan: &'a Plan,
    pub advice: &'a Advice,
    pub patched: bool,
    /// For a plan directory: the units whose rows are completed.
    pub completed: Option<std::collections::HashSet<crate::Name>>,
    /// Wave by wave; within a wave invalidators, then the most read, then by id.
    order: Vec<UnitId>,
    /// Where each wave starts in `order`, and where the last ends.
    bounds: Vec<usize>,
}

impl<'a> Report<'a> {
    pub fn new(map: &'a UnitMap, plan: &'a Plan, advice: &'a Advice, patched: bool) -> Self {
        let mut order = plan.by_name().to_vec();
        order.sort_by_cached_key(|&id| {
            (plan[id].wave, !plan[id].settings.is_invalidator, Reverse(plan.readers(id).len() as u32))
        });
        let mut bounds = vec![0; plan.wave_count() + 1];
        plan.units.iter().for_each(|unit| bounds[unit.wave as usize + 1] += 1);
        (1..bounds.len()).for_each(|wave| bounds[wave] += bounds[wave - 1]);
        Self { map, plan, advice, patched, completed: None, order, bounds }
    }

    pub fn waves(&self) -> impl Iterator<Item = &[UnitId]> + Clone {
        self.bounds.windows(2).map(|wave| &self.order[wave[0]..wave[1]])
    }

    /// Each clause's id with the units that cite it.
    pub fn coverage(&self) -> Vec<(&str, Vec<&str>)> {
        let mut citing: HashMap<&str, Vec<&str>> = HashMap::default();
        for unit in self.order.iter().filter(|_| !self.plan.clauses.is_empty()).map(|&id| &self.plan[id]) {
            for clause in &unit.settings.clauses {
                citing.entry(clause).or_default().push(&unit.id);
            }
        }
        let clauses = self.plan.clauses.iter().map(|clause| clause.id.as_str());
        clauses.map(|id| (id, citing.remove(id).unwrap_or_default())).collect()
    }

    /// In a plan directory.
    pub fn status(&self, unit: UnitId) -> Option<&'static str> {
        let is_completed =
            |unit: &UnitId| self.completed.as_ref().is_some_and(|completed| completed.contains(&self.plan[*unit].id));
        self.completed.as_ref().map(|_| match is_completed(&unit) {
            true => "completed",
            false if self.plan[unit].deps.iter().all(is_completed) => "pending",
            false => "blocked",
        })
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

    fn unit(&self, id: UnitId, wave_size: usize) -> impl Serialize + use<> {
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
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<&'static str>,
        }
        let unit = &self.plan[id];
        let mut given = self.map.spec(id);
        given.importance = None;
        // Edges that were inferred from `inputs` are shown.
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
            status: self.status(id),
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

impl Report<'_> {
    /// Writes the JSON object. Its parts are worked out side by side, a batch of units at a time.
    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        const BATCH: usize = 20_000;
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
        let units: Vec<(UnitId, usize)> =
            self.waves().flat_map(|wave| wave.iter().map(|&id| (id, wave.len()))).collect();
        let list = |units: &[(UnitId, usize)]| {
            serde_json::to_vec(&Each(units.iter().map(|&(id, wave_size)| self.unit(id, wave_size))))
        };
        std::thread::scope(|scope| {
            let rest = scope.spawn(|| serde_json::to_vec(&Summary(self)));
            let mut opening: &[u8] = b"{\"units\":[";
            for round in units.chunks(BATCH * threads) {
                for batch in round.chunks(BATCH).map(|batch| scope.spawn(move || list(batch))).collect::<Vec<_>>() {
                    let list = batch.join().expect("serialising does not panic")?;
                    out.write_all(std::mem::replace(&mut opening, b","))?;
                    out.write_all(&list[1..list.len() - 1])?;
                }
            }
            out.write_all(b"],")?;
            out.write_all(&rest.join().expect("serialising does not panic")?[1..])
        })
    }
}

/// Every key but `units`.
struct Summary<'a>(&'a Report<'a>);

impl Serialize for Summary<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Advisor<R> {
            required: bool,
            reasons: R,
        }
        let Self(report @ Report { plan, advice, .. }) = self;
        let mut out = serializer.serialize_map(None)?;
        out.serialize_entry("ask", &plan.ask)?;
        // An empty `clauses` is refused when read, and null is not.
        let clauses = Pairs(plan.clauses.iter().map(|clause| (&clause.id, &clause.text)));
        out.serialize_entry("clauses", &(!plan.clauses.is_empty()).then_some(clauses))?;
        if !plan.tree_rules.is_empty() {
            out.serialize_entry("worktree", &plan.tree_rules)?;
        }
        out.serialize_entry("patched", &report.patched)?;
        out.serialize_entry("waves", &Each(report.waves().map(|wave| report.names(wave))))?;
        out.serialize_entry("critical_path", &report.critical_path(&CriticalPath::of(plan)))?;
        let reasons = Each(advice.reasons.iter().map(|reason| Text(reason.sentence(plan))));
        out.serialize_entry("advisor", &Advisor { required: advice.required(), reasons })?;
        out.serialize_entry("warnings", &Each(advice.warnings(plan)))?;
        out.serialize_entry("questions", &Each(advice.reasons.iter().map(|reason| Text(reason.question(plan)))))?;
        out.serialize_entry("coverage", &Pairs(report.coverage().iter().map(|(id, units)| (id, units))))?;
        out.serialize_entry("steps", &report.steps())?;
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
