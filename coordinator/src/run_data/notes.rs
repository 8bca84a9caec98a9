//! What a run's owner is told besides its states: which tasks ran again, and what was left out.

use std::collections::BTreeMap;

use fanwave_core::{Ending, Record, Run, Setback};
use fanwave_plan::UnitId;
use fanwave_proto::v1;
use serde::{Deserialize, Serialize};

use crate::product::Product;

/// How many units have lines of their own, and how many of their workers' notes each shows.
const UNITS: usize = 20;
const LINES: usize = 3;

#[derive(Default, Serialize, Deserialize)]
struct OfUnit {
    started_again: u64,
    /// Why that first happened.
    cause: String,
    lines: Vec<String>,
    more_lines: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Notes {
    units: BTreeMap<UnitId, OfUnit>,
    /// Of the units that there was no room for.
    others: OfUnit,
}

impl Notes {
    fn of(&mut self, unit: UnitId) -> &mut OfUnit {
        if self.units.len() < UNITS || self.units.contains_key(&unit) {
            self.units.entry(unit).or_default()
        } else {
            &mut self.others
        }
    }

    pub fn observe(&mut self, run: &Run, submission: &v1::Submission, record: &Record, product: Option<&Product>) {
        let Some(unit) = record.task().map(|task| task.unit) else { return };
        product.iter().flat_map(|product| &product.notes).for_each(|line| self.of(unit).add(line));
        match record {
            Record::Ended { ending: Ending::Again(Setback::Asked(question)), .. } => {
                self.of(unit).add(&format!("asked {:?}", format!("{question:.300}")))
            }
            Record::Ended { ending: Ending::Again(Setback::SentBack(no)), .. } if run.plan()[unit].is_reviewer() => {
                self.of(unit).add(&format!("sent back {}: {:.300}", no.units.join(", "), no.message))
            }
            Record::Ended { placement, ending: Ending::Again(setback), .. } => {
                let notes = self.of(unit);
                if notes.started_again == 0 {
                    notes.cause = format!("on {}: {:.300}", placement.worker, setback.words());
                }
                notes.started_again += 1;
            }
            Record::Dropped { task } => {
                self.of(unit).add(&format!("it goes on without {}, which was cancelled", run.name_of(*task)))
            }
            Record::Ended { ending: Ending::Failed(_), .. } => {
                let hints = submission.hints.iter().filter(|hint| hint.unit == run.plan()[unit].id);
                hints.for_each(|hint| self.of(unit).add(&hint.text));
            }
            _ => {}
        }
    }

    pub fn lines(&self, run: &Run) -> Vec<String> {
        let named = |(unit, notes): (&UnitId, &OfUnit)| {
            notes
                .sentences()
                .into_iter()
                .map(|sentence| format!("{}: {sentence}", run.plan()[*unit].id))
                .collect::<Vec<_>>()
        };
        let mut lines: Vec<String> = self.units.iter().flat_map(named).collect();
        let OfUnit { started_again, lines: unseen, more_lines, .. } = &self.others;
        if *started_again > 0 || !unseen.is_empty() {
            let notes = unseen.len() as u64 + more_lines;
            lines.push(format!("other units have {started_again} more second starts and {notes} more notes; `fanwave why` shows each unit's"));
        }
        lines
    }
}

impl OfUnit {
    fn add(&mut self, line: &str) {
        if self.lines.iter().any(|known| known == line) {
        } else if self.lines.len() < LINES {
            self.lines.push(line.into());
        } else {
            self.more_lines += 1;
        }
    }

    fn sentences(&self) -> Vec<String> {
        let again = match self.started_again {
            0 => None,
            1 => Some(format!("ran again after its attempt {}", self.cause)),
            times => Some(format!("ran again {times} times, first after its attempt {}", self.cause)),
        };
        let more = (self.more_lines > 0).then(|| format!("{} more notes are in its logs", self.more_lines));
        again.into_iter().chain(self.lines.iter().cloned()).chain(more).collect()
    }
}
