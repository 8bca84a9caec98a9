//! The graph in columns of waves. A wide column shows like units as one node, and a long run's
//! columns each hold several waves.

use fanwave_core::{Counts, Run, UnitState};
use fanwave_plan::{Micros, UnitId};
use fanwave_proto::v1;
use foldhash::{HashMap, HashSet};

use super::units::shortened;
use crate::engine::Engine;
use crate::views;

const COLUMNS: usize = 128;
/// A column with more units than this has them grouped, into at most as many nodes.
const ROWS: usize = 14;
const EDGES: usize = 1200;
const ASK_CHARS: usize = 4000;

#[derive(PartialEq, Eq, Hash)]
enum Group {
    Alone(UnitId),
    Like { family: u32, is_critical: bool },
    Rest,
}

pub fn graph(engine: &Engine, run: &Run) -> v1::Graph {
    let plan = run.plan();
    let per_column = run.waves().len().div_ceil(COLUMNS).max(1) as u32;
    let path = engine.critical_path(run);
    let mut is_critical = vec![false; plan.units.len()];
    path.units().iter().for_each(|unit| is_critical[unit.index()] = true);
    let mut graph =
        v1::Graph { ask: shortened(plan.ask.as_deref().unwrap_or_default(), ASK_CHARS), ..Default::default() };
    let mut node_of = vec![0; plan.units.len()];
    for units in plan.order().chunk_by(|&a, &b| plan[a].wave / per_column == plan[b].wave / per_column) {
        let (mut groups, mut nodes) = (HashMap::default(), Vec::<(UnitId, Counts, bool, bool)>::new());
        for &unit in units {
            let is_critical = is_critical[unit.index()];
            let like = Group::Like { family: run.estimates().family(unit), is_critical };
            let group = match like {
                _ if units.len() <= ROWS => Group::Alone(unit),
                like if groups.contains_key(&like)
                    || nodes.len() < ROWS - 1
                    || (is_critical && nodes.len() < 2 * ROWS) =>
                {
                    like
                }
                _ => Group::Rest,
            };
            let position = *groups.entry(group).or_insert_with_key(|group| {
                (nodes.len(), nodes.push((unit, Counts::default(), false, *group == Group::Rest))).0
            });
            nodes[position].1[run.unit_state(unit)] += 1;
            nodes[position].2 |= is_critical;
            node_of[unit.index()] = (graph.nodes.len() + position) as u32;
        }
        let column = graph.columns.len() as u32;
        let node = |(first, counts, critical, mixed): (UnitId, Counts, bool, bool)| v1::Node {
            column,
            unit: plan[first].id.to_string(),
            counts: Some(views::counts(counts)),
            critical,
            mixed,
        };
        graph.nodes.extend(nodes.into_iter().map(node));
        graph.columns.push(column_of(run, units));
    }
    for task in engine.core().tasks_at_work(run) {
        let column = graph.nodes[node_of[task.unit.index()] as usize].column;
        graph.columns[column as usize].running += 1;
    }
    add_edges(&mut graph, run, path.units(), &node_of);
    graph
}

/// The critical path's come first, and include those from an invalidator or out of a sub-plan.
fn add_edges(graph: &mut v1::Graph, run: &Run, path: &[UnitId], node_of: &[u32]) {
    let plan = run.plan();
    let of_path = path.array_windows().map(|&[before, unit]| (before, unit, true));
    let of_plan = plan.ids().flat_map(|id| {
        let parent = plan[id].parent().filter(|_| plan[id].deps.is_empty());
        plan[id].deps.iter().copied().chain(parent).map(move |before| (before, id, false))
    });
    let mut seen = HashSet::default();
    let mut last = None;
    for (before, unit, critical) in of_path.chain(of_plan) {
        let edge @ (from, to) = (node_of[before.index()], node_of[unit.index()]);
        if last.replace(edge) == Some(edge) || from == to || seen.contains(&edge) {
            continue;
        }
        if graph.edges.len() < EDGES || critical {
            seen.insert(edge);
            graph.edges.push(v1::Edge { from, to, critical });
        } else {
            graph.has_more_edges = true;
        }
    }
}

/// `units` are in the order of their waves.
fn column_of(run: &Run, units: &[UnitId]) -> v1::Column {
    let (first_wave, last_wave, mut counts) =
        (run.plan()[units[0]].wave, run.plan()[units[units.len() - 1]].wave, Counts::default());
    units.iter().for_each(|&unit| counts[run.unit_state(unit)] += 1);
    let items = run.all_items().filter(|(unit, _)| (first_wave..=last_wave).contains(&run.plan()[*unit].wave));
    let has_ended =
        counts.active() == 0 && (counts[UnitState::Blocked] == 0 || run.state() != fanwave_core::RunState::InProgress);
    v1::Column {
        first_wave,
        last_wave,
        counts: Some(views::counts(counts)),
        items: views::sum_items(run, items),
        progress: run.share_done(first_wave..=last_wave, counts),
        running: 0,
        started: units.iter().filter_map(|&unit| run.unit_started(unit)).min().map(Micros::seconds),
        ended: units.iter().take_while(|_| has_ended).map(|&unit| run.last_end_in(unit)).max().map(Micros::seconds),
    }
}
