//! The attempts that a worker holds. Each stays here until the coordinator releases it, and a
//! result that cannot be delivered is also written down, so that it outlives this process.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fanwave_proto::v1;
use prost::Message;

use crate::attempt::Control;
use crate::system;

pub struct Held {
    pub head: v1::Attempt,
    pub control: Arc<Control>,
    /// On the clock of [`system::uptime`].
    started: Duration,
    /// For one that an earlier process ran, its age when this one started.
    inherited_age: Duration,
    result: Option<v1::Result>,
    saved: bool,
}

impl Held {
    pub fn age(&self) -> Duration {
        system::uptime().saturating_sub(self.started) + self.inherited_age
    }

    fn claim(&self) -> v1::Claim {
        v1::Claim {
            attempt: Some(self.head.clone()),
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
        let mut ledger = Self { folder, held: BTreeMap::new() };
        for file in ledger.folder.read_dir().into_iter().flatten().flatten() {
            let claim = fs::read(file.path()).ok().and_then(|bytes| v1::Claim::decode(&bytes[..]).ok());
            let Some(v1::Claim { attempt: Some(head), age_micros, result: result @ Some(_) }) = claim else {
                fs::remove_file(file.path()).ok();
                continue;
            };
            let since_saved =
                file.metadata().and_then(|file| file.modified()).ok().and_then(|saved| saved.elapsed().ok());
            let inherited_age = Duration::from_micros(age_micros) + since_saved.unwrap_or_default();
            ledger.held.insert(
                head.id,
                Held { head, control: Arc::default(), started: system::uptime(), inherited_age, result, saved: true },
            );
        }
        ledger
    }

    /// Returns nothing if the attempt is already held.
    pub fn add(&mut self, head: v1::Attempt) -> Option<Arc<Control>> {
        let std::collections::btree_map::Entry::Vacant(free) = self.held.entry(head.id) else { return None };
        let held = Held {
            head,
            control: Arc::default(),
            started: system::uptime(),
            inherited_age: Duration::ZERO,
            result: None,
            saved: false,
        };
        Some(free.insert(held).control.clone())
    }

    pub fn get(&self, attempt: u64) -> Option<&Held> {
        self.held.get(&attempt)
    }

    pub fn running(&self) -> impl Iterator<Item = &Held> {
        self.held.values().filter(|held| held.result.is_none())
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    pub fn claims(&self) -> Vec<v1::Claim> {
        self.held.values().map(Held::claim).collect()
    }

    pub fn finish(&mut self, result: v1::Result) {
        if let Some(held) = self.held.get_mut(&result.attempt) {
            held.result = Some(result);
        }
    }

    pub fn release(&mut self, attempt: u64) {
        if self.get(attempt).is_some_and(|held| held.result.is_some())
            && self.held.remove(&attempt).is_some_and(|held| held.saved)
        {
            fs::remove_file(self.folder.join(attempt.to_string())).ok();
        }
    }

    pub fn save_results(&mut self) {
        for (attempt, held) in self.held.iter_mut().filter(|(_, held)| held.result.is_some() && !held.saved) {
            let path = self.folder.join(attempt.to_string());
            held.saved =
                fs::create_dir_all(&self.folder).and_then(|()| fs::write(path, held.claim().encode_to_vec())).is_ok();
        }
    }
}
