//! Which workers have failed to fetch from which, so that a firewall costs a wait or two and not one for each blob.

use std::collections::BTreeMap;

use fanwave_plan::Micros;
use foldhash::HashMap;

use crate::WorkerId;

const AFTER_FAILURE: Micros = Micros::from_secs(120);
/// Long enough for the peer to tell the coordinator what it has now.
const AFTER_DECLINING: Micros = Micros::from_secs(1);
/// A worker that has failed with this many others is taken to be the cause.
const FAILURES_BLAMED: usize = 2;

struct Block {
    until: Micros,
    is_failure: bool,
}

#[derive(Default)]
pub(crate) struct Reach {
    /// By the worker that fetched, and then the one that was asked.
    blocks: BTreeMap<(WorkerId, WorkerId), Block>,
    failures_to_fetch: HashMap<WorkerId, usize>,
    failures_to_serve: HashMap<WorkerId, usize>,
}

impl Reach {
    pub fn may_fetch(&self, to: WorkerId, from: WorkerId) -> bool {
        let is_blamed = |failures: Option<&usize>| failures.is_some_and(|&count| count >= FAILURES_BLAMED);
        !self.blocks.contains_key(&(to, from))
            && !is_blamed(self.failures_to_fetch.get(&to))
            && !is_blamed(self.failures_to_serve.get(&from))
    }

    pub fn note_failure(&mut self, to: WorkerId, from: WorkerId, now: Micros) {
        self.blocks.insert((to, from), Block { until: now + AFTER_FAILURE, is_failure: true });
        self.count_failures();
    }

    pub fn note_declined(&mut self, to: WorkerId, from: WorkerId, now: Micros) {
        self.blocks.entry((to, from)).or_insert(Block { until: now + AFTER_DECLINING, is_failure: false });
    }

    /// It has come or gone, which explains what went wrong with it before.
    pub fn forget(&mut self, worker: WorkerId) {
        self.keep_only(|(to, from), _| to != worker && from != worker);
    }

    pub fn pass_time(&mut self, now: Micros) {
        self.keep_only(|_, block| block.until > now);
    }

    fn keep_only(&mut self, stays: impl Fn((WorkerId, WorkerId), &Block) -> bool) {
        self.blocks.retain(|&pair, block| stays(pair, block));
        self.count_failures();
    }

    fn count_failures(&mut self) {
        self.failures_to_fetch.clear();
        self.failures_to_serve.clear();
        for (&(to, from), _) in self.blocks.iter().filter(|(_, block)| block.is_failure) {
            *self.failures_to_fetch.entry(to).or_default() += 1;
            *self.failures_to_serve.entry(from).or_default() += 1;
        }
    }
}
