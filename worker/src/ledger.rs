//! The attempts that a worker holds. Each stays here until the coordinator releases it, and a
//! result that cannot be delivered is also written down, so that it outlives this process.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fanwave_proto::v1;
use prost::Message;

use crate::control::Control;
use crate::system;
use crate::wire::{self, Header};

pub struct Held {
    header: Header,
    control: Arc<Control>,
    /// On the clock of [`system::uptime`].
    started: Duration,
    /// For one that an earlier process ran, its age when this one started.
    inherited_age: Duration,
    /// It is kept as a message, since one of an earlier protocol is passed on unread.
    result: Option<v1::Result>,
    is_saved: bool,
}

impl Held {
    fn new(header: Header) -> Self {
        Self {
            header,
            control: Arc::default(),
            started: system::uptime(),
            inherited_age: Duration::ZERO,
            result: None,
            is_saved: false,
        }
    }

    /// `None` unless the file holds a claim with a result.
    fn load(path: &Path) -> Option<Self> {
        let claim = v1::Claim::decode(&fs::read(path).ok()?[..]).ok()?;
        let header = Header::new(claim.attempt?);
        let result = wire::fit(claim.result?, &header);
        let since_saved = path.metadata().and_then(|file| file.modified()).ok().and_then(|saved| saved.elapsed().ok());
        let inherited_age = Duration::from_micros(claim.age_micros) + since_saved.unwrap_or_default();
        Some(Self { inherited_age, result: Some(result), is_saved: true, ..Self::new(header) })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    pub fn age(&self) -> Duration {
        system::uptime().saturating_sub(self.started) + self.inherited_age
    }

    fn claim(&self) -> v1::Claim {
        v1::Claim {
            attempt: Some(self.header.message().clone()),
            age_micros: self.age().as_micros() as u64,
            result: self.result.clone(),
        }
    }
}

pub struct Ledger {
    folder: PathBuf,
    held: BTreeMap<u64, Held>,
}

impl Ledger {
    pub fn open(folder: PathBuf) -> Self {
        let mut held = BTreeMap::new();
        for file in folder.read_dir().into_iter().flatten().flatten() {
            match Held::load(&file.path()) {
                Some(saved) => _ = held.insert(saved.header.attempt(), saved),
                None => _ = fs::remove_file(file.path()),
            }
        }
        Self { folder, held }
    }

    /// Returns nothing if the attempt is already held.
    pub fn add(&mut self, header: Header) -> Option<Arc<Control>> {
        let Entry::Vacant(free) = self.held.entry(header.attempt()) else { return None };
        Some(free.insert(Held::new(header)).control.clone())
    }

    pub fn get(&self, attempt: u64) -> Option<&Held> {
        self.held.get(&attempt)
    }

    pub fn running(&self) -> impl Iterator<Item = &Held> {
        self.held.values().filter(|held| held.result.is_none())
    }

    /// Those that its running attempts are served by.
    pub fn warm_processes(&self) -> BTreeSet<u64> {
        self.running().filter_map(|held| held.header.warm_process()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn claims(&self) -> Vec<v1::Claim> {
        self.held.values().map(Held::claim).collect()
    }

    /// Keeps the result of an attempt that it holds, and returns it in the form in which it can be sent.
    pub fn finish(&mut self, result: v1::Result) -> Option<&v1::Result> {
        let held = self.held.get_mut(&result.attempt)?;
        Some(held.result.insert(wire::fit(result, &held.header)))
    }

    /// Forgets an attempt, unless it is still running.
    pub fn release(&mut self, attempt: u64) {
        let Entry::Occupied(held) = self.held.entry(attempt) else { return };
        if held.get().result.is_some() && held.remove().is_saved {
            fs::remove_file(self.folder.join(attempt.to_string())).ok();
        }
    }

    pub fn save_results(&mut self) {
        for (attempt, held) in self.held.iter_mut().filter(|(_, held)| held.result.is_some() && !held.is_saved) {
            let path = self.folder.join(attempt.to_string());
            held.is_saved =
                fs::create_dir_all(&self.folder).and_then(|()| fs::write(path, held.claim().encode_to_vec())).is_ok();
        }
    }
}
