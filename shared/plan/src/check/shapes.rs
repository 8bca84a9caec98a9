//! Choosing each unit's dispatch shape.

use foldhash::HashMap;

use crate::{Plan, Shape, ShapeRule, Thresholds, Unit, UnitType};

/// What the rules ask about the units of one step in one wave.
#[derive(Clone, Copy, Default)]
struct Group {
    units: usize,
    pieces: u64,
    writers: usize,
    fanning_out: usize,
    needing_tools: usize,
}

impl Group {
    fn with(self, unit: &Unit) -> Self {
        let settings = &unit.settings;
        let needs_tools =
            !settings.needs.capabilities.is_empty() || settings.unit_type.is_some_and(UnitType::needs_tools);
        // Items that do not exist yet are taken to be many.
        let is_uncounted = settings.items.is_some();
        Self {
            units: self.units + 1,
            pieces: self.pieces.saturating_add(settings.item_count.unwrap_or(if is_uncounted { u64::MAX } else { 1 })),
            writers: self.writers + usize::from(!unit.paths.is_empty()),
            fanning_out: self.fanning_out + usize::from(settings.unit_type.is_some_and(UnitType::fans_out)),
            needing_tools: self.needing_tools + usize::from(needs_tools),
        }
    }

    fn all_write(self) -> bool {
        self.units > 1 && self.writers == self.units
    }

    fn shape(self, thresholds: &Thresholds) -> (Shape, ShapeRule) {
        let read_only = self.writers == 0;
        if self.pieces == 1 {
            (Shape::Single, ShapeRule::Alone)
        } else if self.pieces >= thresholds.agent_fanout_min && read_only && self.fanning_out == self.units {
            (Shape::AgentFanout, ShapeRule::ManyReadOnly)
        } else if self.pieces >= thresholds.bulk_prompt_min && read_only && self.needing_tools == 0 {
            (Shape::BulkPrompt, ShapeRule::PlainPrompts)
        } else if self.all_write() {
            (Shape::SplitWorktrees, ShapeRule::Writers)
        } else if self.pieces >= thresholds.subagents_min {
            (Shape::Subagents, ShapeRule::Delegated)
        } else {
            (Shape::Single, ShapeRule::SmallGroup)
        }
    }
}

pub(super) fn assign(plan: &mut Plan, thresholds: &Thresholds) {
    let mut groups: HashMap<(u32, &str), Group> = HashMap::default();
    for unit in plan.units.iter().filter(|unit| unit.settings.parent.is_some()) {
        let group = groups.entry((unit.wave, unit.step())).or_default();
        *group = group.with(unit);
    }
    let mut shapes: Vec<_> = plan.units.iter().map(|unit| shape_of(unit, &groups, thresholds)).collect();
    separate_writers(plan, &mut shapes);
    for (unit, shape) in plan.units.iter_mut().zip(shapes) {
        (unit.shape, unit.shape_rule) = shape;
        let is_dealt_out = matches!(unit.shape, Shape::AgentFanout | Shape::BulkPrompt | Shape::Subagents);
        let has_several =
            unit.settings.items.is_some() && !(unit.settings.minutes_cover_all && unit.settings.item_count == Some(1));
        unit.split = if unit.run.is_some() {
            unit.settings.items.is_some()
        } else {
            has_several && is_dealt_out && unit.paths.is_empty()
        };
    }
}

fn shape_of(unit: &Unit, groups: &HashMap<(u32, &str), Group>, thresholds: &Thresholds) -> (Shape, ShapeRule) {
    let alone = Group::default().with(unit);
    let siblings = unit.settings.parent.as_deref().filter(|_| alone.pieces == 1);
    let group = siblings.map_or(alone, |step| groups[&(unit.wave, step)]);
    match (unit.settings.dispatch_hint, &unit.run) {
        (Some(hint), _) => (hint, ShapeRule::Hint),
        (None, None) => group.shape(thresholds),
        (None, Some(_)) if unit.settings.items.is_some() => (Shape::AgentFanout, ShapeRule::Items),
        (None, Some(_)) if group.all_write() => (Shape::SplitWorktrees, ShapeRule::Writers),
        (None, Some(_)) => (Shape::Single, ShapeRule::Alone),
    }
}

/// Lone writers of different steps in one wave still run side by side, so each needs a worktree.
fn separate_writers(plan: &Plan, shapes: &mut [(Shape, ShapeRule)]) {
    let is_lone_writer = |unit: &crate::UnitId| {
        matches!(shapes[unit.index()], (Shape::Single, rule) if rule != ShapeRule::Hint)
            && !plan[*unit].paths.is_empty()
    };
    let writers: Vec<_> = plan.order().iter().copied().filter(is_lone_writer).collect();
    for wave in writers.chunk_by(|&a, &b| plan[a].wave == plan[b].wave) {
        if wave.iter().any(|&unit| plan[unit].step() != plan[wave[0]].step()) {
            wave.iter().for_each(|unit| shapes[unit.index()] = (Shape::SplitWorktrees, ShapeRule::WritersAcrossSteps));
        }
    }
}
