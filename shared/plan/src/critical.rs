//! The longest chain of a plan, as the plan itself states it.

use crate::{Plan, UnitId};

#[derive(Debug, PartialEq)]
pub struct CriticalPath {
    pub units: Vec<UnitId>,
    pub length: f64,
    pub measure: Measure,
}

#[derive(Debug, PartialEq)]
pub enum Measure {
    /// Every unit states its minutes. `serial` is their sum.
    Minutes {
        serial: f64,
    },
    Units {
        minutes_unknown: Vec<UnitId>,
    },
}

impl CriticalPath {
    pub fn of(plan: &Plan) -> Self {
        let minutes_unknown: Vec<_> =
            plan.order().iter().copied().filter(|&unit| plan[unit].minutes.is_none()).collect();
        let weight = |unit: UnitId| plan[unit].minutes.filter(|_| minutes_unknown.is_empty()).unwrap_or(1.0);
        let longest = |lengths: &[f64], among: &[UnitId]| {
            among.iter().copied().max_by(|&a, &b| {
                lengths[a.index()].total_cmp(&lengths[b.index()]).then_with(|| plan[a].id.cmp(&plan[b].id))
            })
        };
        let mut lengths = vec![0.0; plan.units.len()];
        for &unit in plan.order() {
            let before = plan[unit].deps.iter().map(|dep| lengths[dep.index()]).fold(0.0, f64::max);
            lengths[unit.index()] = before + weight(unit);
        }
        let last = longest(&lengths, plan.order());
        let mut units: Vec<_> = std::iter::successors(last, |&unit| longest(&lengths, &plan[unit].deps)).collect();
        units.reverse();
        let serial = plan.ids().map(weight).sum();
        let measure =
            if minutes_unknown.is_empty() { Measure::Minutes { serial } } else { Measure::Units { minutes_unknown } };
        Self { units, length: last.map_or(0.0, |last| lengths[last.index()]), measure }
    }
}
