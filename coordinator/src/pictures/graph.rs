//! The graph in columns of waves. A wide column shows like units as one node, and a long run's
//! columns each hold several waves.

use fanwave_core::{Counts, Run, UnitState};
use fanwave_plan::{Micros, UnitId};
use fanwave_proto::v1;
use foldhash::{HashMap, HashSet};

use crate::views;

const COLUMNS: usize = 48;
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

pub fn graph(run: &Run, is_critical: &[bool]) -> v1::Graph {
    let (plan, per_column) = (run.plan(), run.waves().len().div_ceil(COLUMNS).max(1) as u32);
    let mut graph =
        v1::Graph { ask: format!("{:.ASK_CHARS$}", plan.ask.as_deref().unwrap_or_default()), ..Default::default() };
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
    let (mut seen, mut last) = (HashSet::default(), None);
    for (unit, id) in plan.units.iter().zip(0..) {
        for before in unit.deps.iter().copied().chain(unit.parent().filter(|_| unit.deps.is_empty())) {
            let edge @ (from, to, critical) =
                (node_of[before.index()], node_of[id], is_critical[before.index()] && is_critical[id]);
            if last.replace(edge) == Some(edge)
                || graph.nodes[from as usize].column == graph.nodes[to as usize].column
                || seen.contains(&edge)
            {
                continue;
            } else if graph.edges.len() < EDGES || critical {
                seen.insert(edge);
                graph.edges.push(v1::Edge { from, to, critical });
            } else {
                graph.has_more_edges = true;
            }
        }
    }
    graph
}

/// `units` are in the order of their waves.
fn column_of(run: &Run, units: &[UnitId]) -> v1::Column {
    let (first_wave, last_wave, mut counts) =
        (run.plan()[units[0]].wave, run.plan()[units[units.len() - 1]].wave, Counts::default());
    units.iter().for_each(|&unit| counts[run.unit_state(unit)] += 1);
    let items = run
        .all_items()
        .filter(|(unit, _)| (first_wave..=last_wave).contains(&run.plan()[*unit].wave))
        .map(|(_, items)| items);
    let has_ended =
        counts.active() == 0 && (counts[UnitState::Blocked] == 0 || run.state() != fanwave_core::RunState::InProgress);
    v1::Column {
        first_wave,
        last_wave,
        counts: Some(views::counts(counts)),
        items: views::sum_items(items),
        started: units.iter().filter_map(|&unit| run.unit_started(unit)).min().map(Micros::seconds),
        ended: units.iter().take_while(|_| has_ended).map(|&unit| run.last_task(unit).ended).max().map(Micros::seconds),
    }
}
