//! What really happened, kept apart from the engine's own books, and the promises checked against it.

use std::collections::BTreeMap;
use std::fmt;

use fanwave_blobs::Digest;
use fanwave_core::{AttemptId, Claim, Ending, Part, Record, RunId, TaskId};
use fanwave_plan::{Micros, Plan, UnitId};
use fanwave_proto::v1::assignment::Work;
use fanwave_proto::v1::input::Kind;
use fanwave_proto::{digest, v1};
use foldhash::{HashMap, HashSet};

use crate::convert;
use crate::product::Results;
use crate::stored::Line;

/// One real run of a task on a machine. Its number is the size of all that it makes, or of a large blob, that
/// much more than the least size of one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Execution(u64);

impl Execution {
    pub fn digest(self) -> Digest {
        Digest { size: self.0, ..Digest::of(&self.0.to_le_bytes()) }
    }

    pub fn large_digest(self) -> Digest {
        Digest { size: Digest::LARGE_BYTES + self.0, ..self.digest() }
    }

    fn of(blob: Digest) -> Self {
        Self(blob.size % Digest::LARGE_BYTES)
    }

    fn behind(results: &Results) -> Self {
        match results {
            Results::SubPlan(sub_plan) => {
                let map: serde_json::Value = serde_json::from_str(&sub_plan.map).unwrap();
                Self(map["units"][0]["env"]["WRITTEN_BY"].as_str().unwrap().parse().unwrap())
            }
            _ => Self::of(results.artifacts().next().expect("each task makes something").digest()),
        }
    }
}

impl fmt::Display for Execution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct Facts {
    attempt: u64,
    run: RunId,
    task: TaskId,
    unit: String,
    worker: String,
    /// The executions whose results it was given.
    inputs: Vec<Execution>,
}

/// What one store has credited. It is put back with the store.
#[derive(Clone, Default)]
pub struct Credits {
    tasks: HashSet<(RunId, TaskId)>,
    results: HashSet<(RunId, Execution)>,
    starts: HashSet<(RunId, TaskId, AttemptId)>,
    /// Each with the units that read it.
    large_outputs: Vec<(RunId, Digest, Vec<UnitId>)>,
}

impl Credits {
    /// Whether all that the assignment is given is the result of a completed task.
    pub fn stands_behind(&self, run: RunId, assignment: &v1::Assignment) -> bool {
        blobs_of(assignment).into_iter().all(|blob| self.results.contains(&(run, Execution::of(blob))))
    }

    fn large_outputs(&self, are_needed: bool) -> impl Iterator<Item = Digest> {
        let is_needed = |run: RunId, readers: &[UnitId]| {
            readers.is_empty()
                || !readers.iter().all(|&reader| self.has_result_for(run, TaskId::new(reader, Part::Whole)))
        };
        self.large_outputs
            .iter()
            .filter(move |(run, _, readers)| is_needed(*run, readers) == are_needed)
            .map(|(_, blob, _)| *blob)
    }

    /// The large outputs that are results, or that a unit has yet to make a result from.
    pub fn needed_blobs(&self) -> impl Iterator<Item = Digest> {
        self.large_outputs(true)
    }

    pub fn spared_blobs(&self) -> impl Iterator<Item = Digest> {
        self.large_outputs(false)
    }

    pub fn has_result_for(&self, run: RunId, task: TaskId) -> bool {
        self.tasks.contains(&(run, task))
    }
}

/// How often the storms reached each situation.
#[derive(Default)]
pub struct Coverage(BTreeMap<&'static str, usize>);

impl Coverage {
    pub fn add(&mut self, other: Self) {
        other.0.into_iter().for_each(|(situation, count)| *self.0.entry(situation).or_default() += count);
    }

    pub fn assert_complete(&self) {
        self.0.iter().for_each(|(situation, &count)| assert!(count > 0, "the storms reach {situation}"));
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(situation, count)| writeln!(f, "{count:>10} {situation}"))
    }
}

#[derive(Default)]
pub struct Oracle {
    executions: Vec<Facts>,
    begun_once: HashMap<(RunId, TaskId), AttemptId>,
    times: HashMap<(RunId, AttemptId), Micros>,
    coverage: Coverage,
}

/// Those that a worker fetches before it starts. A join reads none of its batches' outputs.
pub fn large_inputs(assignment: &v1::Assignment) -> Vec<Digest> {
    let is_join = matches!(assignment.work, Some(Work::Join(_)));
    blobs_of(assignment).into_iter().filter(|blob| blob.is_large() && !is_join).collect()
}

/// How many files the folder with this manifest has.
pub fn files_in(folder: Digest) -> u32 {
    folder.size as u32 % 3
}

/// For the join of a streamed unit.
fn assert_each_file_arrives_once(assignment: &v1::Assignment) {
    let mut arrived: HashMap<Digest, Vec<usize>> = HashMap::default();
    for input in &assignment.inputs {
        if let Some(Kind::Arrived(part)) = &input.kind {
            let part = part.read().unwrap();
            arrived.entry(part.folder.digest()).or_default().extend(part.files);
        }
    }
    for (folder, mut files) in arrived {
        files.sort_unstable();
        assert!(files.into_iter().eq(0..files_in(folder) as usize), "each of a task's files arrives once");
    }
}

fn blobs_of(assignment: &v1::Assignment) -> Vec<Digest> {
    let blob = |input: &v1::Input| match input.kind.as_ref().expect("it has a kind") {
        Kind::Staged(file) | Kind::ToCheck(file) => file.artifact.as_ref().expect("it has one").digest.clone(),
        Kind::Items(list) | Kind::FailedItems(list) => list.clone(),
        Kind::Batch(batch) => batch.stdout.clone(),
        Kind::Arrived(part) => part.folder.as_ref().expect("it has one").digest.clone(),
        other => unreachable!("no plan here has {other:?}"),
    };
    assignment.inputs.iter().map(|input| digest::decode(&blob(input)).unwrap()).collect()
}

impl Oracle {
    pub fn saw_if(&mut self, happened: bool, situation: &'static str) {
        *self.coverage.0.entry(situation).or_default() += usize::from(happened);
    }

    pub fn into_coverage(self) -> Coverage {
        self.coverage
    }

    pub fn began(&mut self, assignment: &v1::Assignment, worker: &str) -> Execution {
        let head = assignment.attempt.clone().expect("it has one");
        let starts_once = head.starts_once;
        let claim = convert::claim(head, 0);
        if starts_once {
            let earlier = self.begun_once.insert((claim.run, claim.task), claim.attempt);
            assert_eq!(earlier, None, "no irreversible unit starts twice");
        }
        if matches!(assignment.work, Some(Work::Join(_))) {
            assert_each_file_arrives_once(assignment);
        }
        let mut inputs: Vec<_> = blobs_of(assignment).into_iter().map(Execution::of).collect();
        if let Some(Work::Command(command)) = &assignment.work {
            let env = &command.procedure.as_ref().expect("it has one").env;
            assert!(env.get("PIN").is_none_or(|pin| pin == worker), "a pinned unit runs on no other worker");
            inputs.extend(env.get("WRITTEN_BY").map(|number| Execution(number.parse().unwrap())));
        }
        let unit = assignment.unit.clone();
        self.executions.push(Facts {
            attempt: claim.attempt.0,
            run: claim.run,
            task: claim.task,
            unit,
            worker: worker.into(),
            inputs,
        });
        Execution(self.executions.len() as u64)
    }

    /// A store that has been put back may give an id twice, and then the longer time stands.
    pub fn ended(&mut self, attempt: &Claim, took: Micros) {
        let known = self.times.entry((attempt.run, attempt.attempt)).or_default();
        *known = took.max(*known);
    }

    pub fn time_of(&self, run: RunId, attempt: AttemptId) -> Option<Micros> {
        self.times.get(&(run, attempt)).copied()
    }

    /// Nothing can keep a store that has been put back from repeating a start that it knows nothing of.
    pub fn forget_starts(&mut self, before: &Credits, after: &Credits) {
        let lost: HashSet<_> = before.starts.difference(&after.starts).collect();
        self.begun_once.retain(|&(run, task), &mut attempt| !lost.contains(&(run, task, attempt)));
    }

    /// Checks a line as it reaches the disk.
    pub fn stored(&mut self, credits: &mut Credits, run: RunId, plan: &Plan, Line(entry, product): &Line) {
        let (task, result, placement) = match &entry.record {
            Record::Started { task, placement } => {
                credits.starts.insert((run, *task, placement.attempt));
                return;
            }
            Record::Ended { task, placement, ending: Ending::Completed(result) } => (*task, result, Some(placement)),
            Record::Reused { task, result, .. } => (*task, result, None),
            _ => return,
        };
        assert!(credits.tasks.insert((run, task)), "a task has one result");
        let results =
            product.as_ref().and_then(|product| product.results.as_deref()).expect("a completed task has results");
        assert_eq!(results.to_yield(), *result, "the core and the store have the same result");
        let execution = Execution::behind(results);
        let facts = &self.executions[execution.0 as usize - 1];
        assert_eq!(facts.unit, plan[task.unit].id, "a result is one of its unit's");
        if let Some(placement) = placement {
            let credited = (run, task, placement.attempt.0, placement.worker.as_str());
            assert_eq!(
                (facts.run, facts.task, facts.attempt, facts.worker.as_str()),
                credited,
                "a result is that of the attempt that is credited"
            );
        }
        // A unit with a sub-plan is cached without that.
        if placement.is_some() || facts.task.part != Part::Finish {
            let stands = |&input: &Execution| credits.results.contains(&(run, input));
            assert!(facts.inputs.iter().all(stands), "no result is built on a discarded input");
        }
        let stream = plan.stream_of(task.unit).filter(|_| task.part == Part::Join && placement.is_some());
        if let Some(stream) = stream {
            let has_files = |made: &&(RunId, Execution)| {
                let of = &self.executions[made.1.0 as usize - 1];
                made.0 == run
                    && of.unit == plan[stream.source].id
                    && of.task.part.runs_command()
                    && files_in(made.1.digest()) > 0
            };
            assert!(
                credits.results.iter().filter(has_files).all(|(_, made)| facts.inputs.contains(made)),
                "every task's files arrive"
            );
        }
        self.saw_if(stream.is_some(), "streams");
        credits.results.insert((run, execution));
        let large = results.artifacts().map(|artifact| artifact.digest()).filter(|blob| blob.is_large());
        credits.large_outputs.extend(large.map(|blob| (run, blob, plan.readers(task.unit).to_vec())));
        self.saw_if(true, "results");
        self.saw_if(placement.is_none(), "results from the cache");
        self.saw_if(results.sub_plan().is_some(), "sub-plans");
    }
}
