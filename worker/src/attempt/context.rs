//! What every stage of an attempt can use, and what the stages record for its report.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwave_blobs::{Layered, Parcel, Source};
use fanwave_plan::{Name, Spend};
use fanwave_proto::v1::Priority;

use super::inputs::Inputs;
use super::site::Site;
use super::warm::Seat;
use crate::cache::{Indexes, Supply};
use crate::capacity::BookedGpu;
use crate::control::{Control, Stop};
use crate::peers::Fetcher;
use crate::runners::Configured;
use crate::system;
use crate::task::{
    Assignment, Batch, FailureKind, Incomplete, Input, InputList, Phase, Phases, Report, Results, failed_by, shorten,
};
use crate::wire::Coordinator;

/// How many notes a report carries, and how many characters each has, at most.
const NOTES: usize = 8;
const NOTE_LENGTH: usize = 600;
/// How much of an item a message has.
const ITEM_BYTES_NAMED: usize = 80;

pub struct Attempt<'a> {
    site: &'a Site,
    assignment: Assignment,
    control: Arc<Control>,
    coordinator: &'a Coordinator,
    fetcher: Fetcher<'a>,
    gpus: Vec<BookedGpu>,
    /// Until it has had its turn at its warm process.
    seat: Cell<Option<Arc<Seat>>>,
    item: RefCell<Option<String>>,
    start: Cell<Instant>,
    oom_kills_at_start: i64,
    spent: Cell<Spend>,
    phases: Cell<Phases>,
    built: Cell<u64>,
    notes: RefCell<Vec<String>>,
    /// Where in its log the latest `check` began.
    check_began: Cell<Option<u64>>,
}

impl<'a> Attempt<'a> {
    pub fn new(
        site: &'a Site,
        assignment: Assignment,
        control: Arc<Control>,
        coordinator: &'a Coordinator,
        gpus: Vec<BookedGpu>,
    ) -> Self {
        Self {
            site,
            assignment,
            control,
            coordinator,
            fetcher: Fetcher::new(site.dialer(), coordinator.store(), site.vault(), Priority::Urgent),
            gpus,
            seat: Cell::default(),
            item: RefCell::default(),
            start: Cell::new(Instant::now()),
            oom_kills_at_start: site.oom_kills(),
            spent: Cell::default(),
            phases: Cell::default(),
            built: Cell::default(),
            notes: RefCell::default(),
            check_began: Cell::default(),
        }
    }

    pub fn seated(self, seat: Option<Arc<Seat>>) -> Self {
        self.seat.set(seat);
        self
    }

    pub(super) fn take_seat(&self) -> Option<Arc<Seat>> {
        self.seat.take()
    }

    /// For a wait behind another task, which is no part of this one's time.
    pub(super) fn leave_out(&self, waited: Duration) {
        self.start.update(|start| start + waited);
    }

    /// The time that `build` takes is a phase of its own, and no part of the attempt's.
    pub(super) fn while_building<T>(&self, build: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        self.control.progress().set_building(true);
        let built = build();
        self.control.progress().set_building(false);
        self.leave_out(start.elapsed());
        self.phases.update(|phases| Phases { building: phases.building + start.elapsed(), ..phases });
        built
    }

    pub(super) fn note_built(&self, fingerprint: u64) {
        self.built.set(fingerprint);
    }

    /// Lets a failure name what it was working on.
    pub(super) fn note_items(&self, items: &[Name]) {
        if let Some((first, others)) = items.split_first().filter(|_| !self.assignment.private.details) {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            self.item.replace(Some(shorten(first.to_string(), ITEM_BYTES_NAMED) + &more));
        }
    }

    /// What the unit reports in `file` from `offset` on is this attempt's. A private unit's stays unread.
    pub(super) fn follow_progress(&self, file: std::path::PathBuf, offset: u64) {
        if !self.assignment.private.details {
            self.control.progress().follow(file, offset);
        }
    }

    pub(super) fn site(&self) -> &'a Site {
        self.site
    }

    pub(super) fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    pub(super) fn coordinator(&self) -> &Coordinator {
        self.coordinator
    }

    /// The runner that is booked for it, if this worker has that.
    pub(super) fn runner(&self) -> Option<&'a Configured> {
        self.site.runners().get(self.assignment.booking.runner.as_deref()?)
    }

    pub(super) fn gpus(&self) -> &[BookedGpu] {
        &self.gpus
    }

    /// Asks the coordinator for the inputs, unless the assignment has them. A join's batches go to `take_batch`.
    pub(super) fn list_inputs(
        &self,
        mut take_batch: impl FnMut(Batch) -> io::Result<()>,
    ) -> Result<InputList, Incomplete> {
        let mut list = InputList::default();
        let take = |input: Input| list.add(input).map_or(Ok(()), &mut take_batch);
        let listed = match &self.assignment.inputs {
            Some(inputs) => inputs.iter().cloned().try_for_each(take),
            None => self.coordinator.list_inputs(take),
        };
        listed.map_err(failed_by(FailureKind::CouldNotStart))?;
        Ok(list)
    }

    /// Calls `work` with these inputs and the places that their blobs can be read from.
    pub(super) fn with_inputs<T>(&self, list: &InputList, work: impl FnOnce(Inputs<'_>) -> T) -> T {
        let inline: Parcel = self.assignment.inline.iter().cloned().collect();
        let mut sources: Vec<&dyn Source> = vec![&inline];
        if let Some(vault) = self.site.vault() {
            sources.push(vault);
        }
        let store = self.coordinator.store();
        let artifacts = list.files.iter().map(|file| file.artifact).chain(list.arrived.iter().map(|part| part.folder));
        let manifests = artifacts.filter(|artifact| artifact.is_folder()).flat_map(|folder| folder.own_blobs());
        let indexes = Indexes::new(self.site.stager().cache(), self.supply_from(store), manifests.chain(list.items));
        sources.extend([&indexes as &dyn Source, store]);
        work(Inputs::new(list, &Layered(sources), self.site.memo()))
    }

    pub(super) fn supply<'s>(&'s self, inputs: Inputs<'s>) -> Supply<'s> {
        self.supply_from(inputs.source())
    }

    fn supply_from<'s>(&'s self, source: &'s dyn Source) -> Supply<'s> {
        Supply { source, lab: &self.fetcher, stop: self.control.stopped() }
    }

    /// Gives up if the attempt is stopped.
    pub(super) fn wait_for<T>(&self, work: impl Future<Output = T>) -> Result<T, Incomplete> {
        let runtime = &self.coordinator.store().runtime;
        runtime.block_on(self.control.stopped().run_until_cancelled(work)).ok_or(Incomplete::Interrupted)
    }

    /// For work that is being paid for. A stop gives that a moment to end, as it does a process.
    pub(super) fn wait_with_grace<T>(&self, work: impl Future<Output = T>) -> Result<T, Incomplete> {
        let given_up = async {
            self.control.stopped().cancelled().await;
            tokio::time::sleep(self.control.stop().map_or(Duration::ZERO, Stop::grace)).await
        };
        self.coordinator.store().runtime.block_on(async {
            tokio::select! {
                done = work => Ok(done),
                () = given_up => Err(Incomplete::Interrupted),
            }
        })
    }

    pub(super) fn note_check_begins(&self) {
        self.check_began.set(Some(self.control.log().total()));
    }

    /// What its latest `check` has printed.
    pub(super) fn printed_by_check(&self) -> String {
        let printed = self.check_began.get().map(|offset| self.control.log().since(offset)).unwrap_or_default();
        self.site.keys().hide(&String::from_utf8_lossy(&printed))
    }

    /// Whether a process that died of SIGKILL is likely to have been the kernel's choice.
    pub(super) fn kernel_killed_one(&self) -> bool {
        system::oom_kills() > self.oom_kills_at_start
    }

    pub(super) fn spent(&self) -> Spend {
        self.spent.get()
    }

    pub(super) fn pay(&self, spend: Spend) {
        self.spent.update(|spent| spent + spend);
    }

    pub(super) fn end_phase(&self, phase: Phase) {
        let mut phases = self.phases.get();
        let end = match phase {
            Phase::Staging => &mut phases.staged,
            Phase::Executing => &mut phases.executed,
            Phase::Verifying => &mut phases.verified,
        };
        *end = self.start.get().elapsed();
        self.phases.set(phases);
    }

    /// Adds a line of fanwave's own to the attempt's log.
    pub(super) fn log(&self, line: impl std::fmt::Display) {
        self.control.log().push(format!("[fanwave: {line}]\n").as_bytes());
    }

    /// Adds a line to the log, and to the run's report too.
    pub(super) fn note(&self, line: &str) {
        self.log(line);
        let told = if self.assignment.private.details {
            "it has a note in its log, on the submitter".to_owned()
        } else {
            format!("{line:.NOTE_LENGTH$}")
        };
        let mut notes = self.notes.borrow_mut();
        if notes.len() < NOTES && !notes.contains(&told) {
            notes.push(told);
        }
    }

    /// With the attempt's times and notes.
    pub(super) fn report(&self, outcome: Result<Results, Incomplete>) -> Report {
        let mut progress = self.control.progress();
        progress.finish();
        Report {
            metrics: progress.metrics(),
            item: self.item.take(),
            built: self.built.get(),
            took: self.start.get().elapsed().saturating_sub(self.coordinator.store().outage.time()),
            phases: Some(self.phases.get()),
            notes: self.notes.take(),
            ..Report::new(self.assignment.attempt, outcome)
        }
    }
}
