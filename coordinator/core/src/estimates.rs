//! How long tasks will take: what the plan states, corrected by what like units have taken.

use fanwave_plan::{Command, Micros, Name, Plan, Unit, UnitId};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// For a unit about which nothing is known. It orders chains by their length in units.
const GUESS: Micros = Micros::from_secs(1);

/// The stated minutes weigh as much as this many measurements.
const TRUST_IN_STATED: f64 = 2.0;

/// A task that overruns by up to this much has been slow to start, which says nothing of longer ones' times.
const LONGEST_START: Micros = Micros::from_millis(250);

/// Chains are ranked again once an estimate is off by this factor.
const DRIFT: f64 = 1.25;

/// Errors count against the stated time of what has run, and this share of the whole plan's.
const BENEFIT_OF_DOUBT: f64 = 0.05;

/// Past this many, further families are told apart by their program alone.
const FAMILIES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub time: Micros,
    /// False for a guess, which is not trusted to end before a reservation or a worker's hours.
    pub known: bool,
}

/// Like units: the same program, and ids that differ only in their digits.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Family {
    name: Name,
    stated: Mean,
    measured: Mean,
    /// Of the measured tasks that had a stated time: the sums of both.
    compared: (f64, f64),
    /// The parts of those tasks' times that are put down to starting, and are left out of `compared`.
    #[serde(default)]
    starting: Mean,
    remembered: Option<Micros>,
    /// The ratio and the typical time when chains were last ranked.
    ranked_with: (f64, f64),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mean {
    seconds: f64,
    count: f64,
}

impl Mean {
    fn add(&mut self, time: Micros) {
        (self.seconds, self.count) = (self.seconds + time.seconds(), self.count + 1.0);
    }

    fn get(self) -> Option<Micros> {
        (self.count > 0.0).then(|| Micros::from_seconds(self.seconds / self.count))
    }
}

impl Family {
    fn ratio(&self) -> f64 {
        let prior = TRUST_IN_STATED * self.stated.get().map_or(0.0, Micros::seconds) + 1e-3;
        (self.compared.1 + prior) / (self.compared.0 + prior)
    }

    fn corrected(&self, stated: Micros) -> Micros {
        let starting = self.starting.seconds / (self.starting.count + TRUST_IN_STATED);
        stated.times(self.ratio()) + Micros::from_seconds(starting)
    }

    fn typical(&self) -> Option<Micros> {
        self.measured.get().or(self.remembered).or(self.stated.get())
    }

    fn factors(&self) -> (f64, f64) {
        (self.ratio(), self.typical().unwrap_or(GUESS).seconds() + 1e-3)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct OfUnit {
    family: u32,
    tasks: u32,
    stated: Option<Micros>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Estimates {
    families: Vec<Family>,
    numbers: HashMap<Name, u32>,
    units: Vec<OfUnit>,
    /// Over all families, for those with nothing of their own.
    overall: Mean,
    /// In seconds: the stated time of all units, that of the measured tasks, and the sum of their errors.
    stated_in_all: f64,
    stated_so_far: f64,
    errors: f64,
    learnt_since_ranked: usize,
    drifted: bool,
    recounted: bool,
}

impl Estimates {
    pub fn new(plan: &Plan) -> Self {
        let mut estimates = Self::default();
        estimates.add(&plan.units);
        estimates
    }

    pub(crate) fn add(&mut self, units: &[Unit]) {
        for unit in units {
            let family = *self.numbers.entry(family_name(unit, self.families.len() < FAMILIES)).or_insert_with_key(
                |name: &Name| {
                    self.families.push(Family { name: name.clone(), ..Family::default() });
                    self.families.len() as u32 - 1
                },
            );
            let settings = &unit.settings;
            let batches = settings.item_count.unwrap_or(1).div_ceil(settings.batch.into());
            let tasks = if unit.split { batches } else { 1 };
            let share = tasks as f64 / if settings.minutes_cover_all { 1.0 } else { batches as f64 };
            let stated = unit.minutes.map(|minutes| Micros::from_minutes(minutes / share));
            if let Some(stated) = stated {
                self.families[family as usize].stated.add(stated);
                self.overall.add(stated);
                self.stated_in_all += stated.seconds() * tasks as f64;
            }
            self.units.push(OfUnit { family, tasks: tasks as u32, stated });
        }
    }

    pub fn per_task(&self, unit: UnitId) -> Estimate {
        let OfUnit { family, stated, .. } = self.units[unit.index()];
        let family = &self.families[family as usize];
        match stated.map(|stated| family.corrected(stated)).or_else(|| family.typical()) {
            Some(time) => Estimate { time, known: true },
            None => Estimate { time: self.overall.get().unwrap_or(GUESS), known: false },
        }
    }

    /// The mean time of the unit's and like units' tasks in this run.
    pub fn measured(&self, unit: UnitId) -> Option<Micros> {
        self.families[self.units[unit.index()].family as usize].measured.get()
    }

    /// The same number for like units.
    pub fn family(&self, unit: UnitId) -> u32 {
        self.units[unit.index()].family
    }

    /// How many tasks run the unit's command.
    pub fn tasks(&self, unit: UnitId) -> u32 {
        self.units[unit.index()].tasks
    }

    /// Each family's name, with its mean time in this run if it has one.
    pub fn families(&self) -> impl Iterator<Item = (&str, Option<Micros>)> {
        self.families.iter().map(|family| (family.name.as_str(), family.measured.get()))
    }

    /// What the family at this position in [`Estimates::families`] took in earlier runs.
    pub fn recall_family(&mut self, family: usize, took: Micros) {
        self.families[family].remembered = Some(took);
    }

    /// A task's progress says that it will take this long. That stands in until one of its family has ended.
    pub(crate) fn project(&mut self, unit: UnitId, total: Micros) {
        self.families[self.units[unit.index()].family as usize].remembered = Some(total);
    }

    /// What one task of this very unit took in earlier runs. It replaces the stated time.
    pub fn recall_unit(&mut self, unit: UnitId, took: Micros) {
        self.units[unit.index()].stated = Some(took);
        self.families[self.units[unit.index()].family as usize].stated.add(took);
    }

    /// Sets how many tasks a unit with items has, once its list is known.
    pub fn count_items(&mut self, unit: UnitId, tasks: u32) {
        self.recounted |= std::mem::replace(&mut self.units[unit.index()].tasks, tasks) != tasks;
    }

    pub(crate) fn learn(&mut self, unit: UnitId, took: Micros) {
        let OfUnit { family, stated, .. } = self.units[unit.index()];
        let family = &mut self.families[family as usize];
        family.measured.add(took);
        self.overall.add(took);
        let (now, then) = match stated {
            Some(stated) => {
                let starting = (took - stated).min(LONGEST_START);
                family.starting.add(starting);
                family.compared =
                    (family.compared.0 + stated.seconds(), family.compared.1 + (took - starting).seconds());
                self.stated_so_far += stated.seconds();
                self.errors += (took.seconds() - stated.seconds()).abs();
                (family.factors().0, family.ranked_with.0)
            }
            None => (family.factors().1, family.ranked_with.1),
        };
        self.drifted |= now > then * DRIFT || then > now * DRIFT;
        self.learnt_since_ranked += 1;
    }

    /// Whether the times are off as a whole. A brief task that takes twice as long does not make them so.
    pub(crate) fn were_misjudged(&self) -> bool {
        self.errors > (DRIFT - 1.0) * (self.stated_so_far + BENEFIT_OF_DOUBT * self.stated_in_all)
    }

    /// Ranking reads every task, so a large run ranks only a bounded number of times.
    pub(crate) fn are_due_for_ranking(&self, tasks: usize) -> bool {
        const FREE: usize = 2000;
        let paid_for = self.learnt_since_ranked * 16 + FREE >= tasks;
        (self.drifted && paid_for) || (self.recounted && (paid_for || self.units.len() <= FREE))
    }

    pub(crate) fn mark_ranked(&mut self) {
        self.families.iter_mut().for_each(|family| family.ranked_with = family.factors());
        (self.learnt_since_ranked, self.drifted, self.recounted) = (0, false, false);
    }
}

fn family_name(unit: &Unit, by_id: bool) -> Name {
    let program = match &unit.run {
        Some(Command::Shell(script)) => script.split_whitespace().next(),
        Some(Command::Argv(words)) => words.first().map(Name::as_str),
        None => None,
    };
    let mut name = Name::default();
    if unit.split {
        name.push_str(&unit.id);
    } else if by_id {
        name.extend(unit.id.split(|c: char| c.is_ascii_digit()));
    }
    name.push(' ');
    name.push_str(program.unwrap_or_default());
    name
}
