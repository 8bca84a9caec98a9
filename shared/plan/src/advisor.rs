//! The advisor gate: whether a plan is large, serial or lopsided enough to need a review.

use std::fmt::{self, Display};

use foldhash::HashMap;

use crate::plan::Readers;
use crate::{Plan, Thresholds, UnitId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    ManySteps(u32),
    ManyUnits,
    Serial { steps: u32, waves: u32 },
    StepsInterleave,
    MuchRead(UnitId),
}

impl Reason {
    pub fn sentence(self, plan: &Plan) -> impl Display {
        fmt::from_fn(move |f| match self {
            Self::ManySteps(steps) => write!(f, "the plan has {steps} steps"),
            Self::ManyUnits => write!(f, "the plan has {} units", plan.units.len()),
            Self::Serial { steps, waves } => write!(f, "{steps} steps take {waves} waves"),
            Self::StepsInterleave => f.write_str("the steps depend on each other in a cycle"),
            Self::MuchRead(unit) => write!(f, "{} has {} readers", plan[unit].id, plan.readers(unit).len()),
        })
    }

    pub fn question(self, plan: &Plan) -> impl Display {
        fmt::from_fn(move |f| match self {
            Self::ManySteps(_) => f.write_str("Which step could go, and the ask still be met?"),
            Self::ManyUnits => f.write_str("Does each unit have one output that can be checked alone?"),
            Self::Serial { .. } => f.write_str("Which edge is habit, and carries no data that its reader needs?"),
            Self::StepsInterleave => f.write_str("Are the steps that feed each other really one step, or three?"),
            Self::MuchRead(unit) => write!(f, "If {} is wrong, what catches it?", plan[unit].id),
        })
    }
}

#[derive(Debug)]
pub struct Advice {
    pub reasons: Vec<Reason>,
}

impl Advice {
    pub fn on(plan: &Plan, thresholds: &Thresholds) -> Self {
        let (steps, step_waves) = step_graph(plan);
        let mut reasons = Vec::new();
        reasons.extend((steps > thresholds.advisor_max_steps).then_some(Reason::ManySteps(steps as u32)));
        reasons.extend((plan.units.len() >= thresholds.advisor_min_units).then_some(Reason::ManyUnits));
        if steps >= thresholds.advisor_serial_min_steps {
            reasons.extend(match step_waves {
                None => Some(Reason::StepsInterleave),
                Some(waves) => (f64::from(waves) / steps as f64 > thresholds.advisor_serial_ratio)
                    .then_some(Reason::Serial { steps: steps as u32, waves }),
            });
        }
        let much_read = plan.order().iter().filter(|&&unit| plan.readers(unit).len() >= thresholds.advisor_min_readers);
        reasons.extend(much_read.copied().map(Reason::MuchRead));
        Self { reasons }
    }

    pub fn required(&self) -> bool {
        !self.reasons.is_empty()
    }

    /// The plan's own warnings, and the advisor's.
    pub fn warnings<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let unguarded = self.required() && !plan.units.iter().any(|unit| unit.settings.is_invalidator);
        let advice = "no unit is an invalidator, so nothing stops this plan early if its premise is wrong";
        plan.warnings.iter().map(String::as_str).chain(unguarded.then_some(advice))
    }
}

/// How many steps there are, and how many waves they take unless they form a cycle.
fn step_graph(plan: &Plan) -> (usize, Option<u32>) {
    if plan.units.iter().all(|unit| unit.settings.parent.is_none()) {
        return (plan.units.len(), Some(plan.wave_count() as u32));
    }
    let mut numbers: HashMap<&str, UnitId> = HashMap::default();
    let number = |unit| {
        let next = UnitId(numbers.len() as u32);
        *numbers.entry(plan[unit].step()).or_insert(next)
    };
    let step_of: Vec<UnitId> = plan.ids().map(number).collect();
    let mut deps = vec![Vec::new(); numbers.len()];
    for (unit, &step) in plan.units.iter().zip(&step_of) {
        deps[step.index()].extend(unit.deps.iter().map(|dep| step_of[dep.index()]).filter(|&other| other != step));
    }
    let waves = Readers::new(deps.len(), |step| &deps[step.index()]).waves();
    (deps.len(), waves.last().filter(|_| waves.len() == deps.len()).map(|(_, last)| last + 1))
}
