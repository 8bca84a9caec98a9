//! Large inputs, kept on the worker and hard-linked into each attempt that reads them.
//!
//! A link shares its bytes, and a unit can write to a read-only file if it insists. So each file
//! carries a modification time derived from its digest, which is checked before and after every
//! attempt. A changed file is thrown out, and the attempts that shared it do not complete.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use fanwave_blobs::{Digest, Source, Target, at, create_file, pack};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    digest: Digest,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// Links share their mode, so an executable is kept apart from a plain file with its bytes.
    File { executable: bool },
    /// A folder with a file for each member.
    Pack,
}

struct Entry {
    key: Key,
    /// Never used twice, so a thrown-out entry cannot be taken for its replacement.
    path: PathBuf,
    /// Its bytes are known to match. Those that an earlier process left are hashed first.
    verified: AtomicBool,
    thrown_out: AtomicBool,
}

enum State {
    Arriving,
    Here(Arc<Entry>, Instant),
}

type Entries = HashMap<Key, State>;

pub struct Cache {
    root: PathBuf,
    limit_bytes: u64,
    entries: Mutex<Entries>,
    arrived: Condvar,
}

/// The cached files that one attempt has links to. They are not evicted while it lives.
#[derive(Default)]
pub struct Lease(Vec<(Arc<Entry>, Vec<Target>)>);

impl Key {
    fn of(digest: Digest, target: &Target) -> Self {
        Self {
            digest,
            kind: if target.member.is_some() { Kind::Pack } else { Kind::File { executable: target.executable } },
        }
    }

    /// A moment between 2001 and 2009, which any tool accepts as a file's time.
    fn stamp(self) -> u64 {
        1_000_000_000
            + u64::from(u32::from_le_bytes(*self.digest.hash.first_chunk().expect("a hash is longer")) >> 5) * 2
    }

    fn seal(self, file: &File, executable: bool) -> io::Result<()> {
        file.set_permissions(PermissionsExt::from_mode(mode(executable)))?;
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(self.stamp()))
    }
}

fn mode(executable: bool) -> u32 {
    if executable { 0o555 } else { 0o444 }
}

impl Entry {
    fn file(&self, target: &Target) -> PathBuf {
        target.member.map_or_else(|| self.path.clone(), |member| self.path.join(member.to_string()))
    }

    fn is_intact(&self, targets: &[Target]) -> bool {
        let untouched = |target: &Target| {
            let metadata = fs::metadata(self.file(target));
            metadata.is_ok_and(|file| {
                file.mtime() as u64 == self.key.stamp()
                    && file.mode() & 0o777 == mode(target.executable)
                    && file.len() == target.size
            })
        };
        let hash_matches =
            || File::open(&self.path).and_then(Digest::of_reader).is_ok_and(|digest| digest == self.key.digest);
        let intact = targets.iter().all(untouched) && (self.verified.load(Ordering::Relaxed) || hash_matches());
        self.verified.fetch_or(intact, Ordering::Relaxed);
        intact && !self.thrown_out.load(Ordering::SeqCst)
    }

    fn remove(&self) {
        self.thrown_out.store(true, Ordering::SeqCst);
        if self.key.kind == Kind::Pack { fs::remove_dir_all(&self.path) } else { fs::remove_file(&self.path) }.ok();
    }
}

impl Cache {
    /// Takes over the whole files that an earlier process left, and drops the rest.
    pub fn open(root: PathBuf, limit_bytes: u64) -> Self {
        let mut entries = HashMap::new();
        for found in root.read_dir().into_iter().flatten().flatten() {
            let digest = found.file_name().to_str().and_then(|name| name.split_once('.')?.0.parse::<Digest>().ok());
            let file = found.metadata().ok().filter(fs::Metadata::is_file);
            let key = digest
                .zip(file)
                .map(|(digest, file)| Key { digest, kind: Kind::File { executable: file.mode() & 0o100 != 0 } });
            match key.filter(|key| !entries.contains_key(key)) {
                Some(key) => {
                    let entry = Entry { key, path: found.path(), verified: false.into(), thrown_out: false.into() };
                    entries.insert(key, State::Here(Arc::new(entry), Instant::now()));
                }
                None => _ = fs::remove_file(found.path()).or_else(|_| fs::remove_dir_all(found.path())),
            }
        }
        let cache = Self { root, limit_bytes, entries: Mutex::new(entries), arrived: Condvar::new() };
        cache.trim(limit_bytes);
        cache
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().expect("no holder panics")
    }

    /// Makes each target a link to a cached file, or with `private` a copy of one. What is not
    /// cached is fetched once, however many attempts want it.
    pub fn stage(
        &self,
        files: HashMap<Digest, Vec<Target>>,
        source: &dyn Source,
        private: bool,
        stop: &CancellationToken,
    ) -> io::Result<Lease> {
        let mut wanted: HashMap<Key, Vec<Target>> = HashMap::new();
        for (digest, target) in
            files.into_iter().flat_map(|(digest, targets)| targets.into_iter().map(move |target| (digest, target)))
        {
            wanted.entry(Key::of(digest, &target)).or_default().push(target);
        }
        let mut lease = Lease::default();
        while !wanted.is_empty() {
            if stop.is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let (here, absent) = self.claim(&wanted);
            let fetched = self.fetch(&absent, source);
            if fetched.is_err() {
                self.entries()
                    .retain(|key, state| matches!(state, State::Here(..)) || absent.get(&key.digest) != Some(key));
            }
            self.arrived.notify_all();
            let here = here.into_iter().filter(|entry| self.check(entry, &wanted[&entry.key])).collect::<Vec<_>>();
            for entry in here.into_iter().chain(fetched?) {
                let targets = wanted.remove(&entry.key).expect("it was wanted");
                targets.iter().try_for_each(|target| link(&entry.file(target), &target.path, private))?;
                lease.0.push((entry, targets));
            }
        }
        Ok(if private { Lease::default() } else { lease })
    }

    /// The wanted entries that are here, and those that the caller must now fetch. Waits a while if
    /// all of them are on their way for other attempts.
    fn claim(&self, wanted: &HashMap<Key, Vec<Target>>) -> (Vec<Arc<Entry>>, HashMap<Digest, Key>) {
        let all_arriving =
            |entries: &mut Entries| wanted.keys().all(|key| matches!(entries.get(key), Some(State::Arriving)));
        let (mut entries, _) = self
            .arrived
            .wait_timeout_while(self.entries(), Duration::from_millis(100), all_arriving)
            .expect("no holder panics");
        let (mut here, mut absent) = (Vec::new(), HashMap::new());
        for &key in wanted.keys() {
            match entries.get_mut(&key) {
                Some(State::Here(entry, used)) => {
                    *used = Instant::now();
                    here.push(entry.clone());
                }
                None if !absent.contains_key(&key.digest) => {
                    entries.insert(key, State::Arriving);
                    absent.insert(key.digest, key);
                }
                Some(State::Arriving) | None => {}
            }
        }
        (here, absent)
    }

    fn fetch(&self, keys: &HashMap<Digest, Key>, source: &dyn Source) -> io::Result<Vec<Arc<Entry>>> {
        let (digests, mut fetched): (Vec<Digest>, _) = (keys.keys().copied().collect(), Vec::new());
        if !digests.is_empty() {
            self.trim(self.limit_bytes.saturating_sub(digests.iter().map(|digest| digest.size).sum()));
        }
        source.read(&digests, &mut |digest, from| {
            let entry = self.new_entry(keys[&digest])?;
            write(&entry, from).inspect_err(|_| entry.remove()).map_err(at(&self.root))?;
            self.entries().insert(entry.key, State::Here(entry.clone(), Instant::now()));
            fetched.push(entry);
            Ok(())
        })?;
        Ok(fetched)
    }

    fn new_entry(&self, key: Key) -> io::Result<Arc<Entry>> {
        fs::create_dir_all(&self.root).map_err(at(&self.root))?;
        let path = self.root.join(format!("{}.{:x}", key.digest, fastrand::u64(..)));
        Ok(Arc::new(Entry { key, path, verified: true.into(), thrown_out: false.into() }))
    }

    fn check(&self, entry: &Arc<Entry>, targets: &[Target]) -> bool {
        let intact = entry.is_intact(targets);
        if !intact {
            self.entries().retain(|_, state| !matches!(state, State::Here(known, _) if Arc::ptr_eq(known, entry)));
            entry.remove();
        }
        intact
    }

    /// Whether everything that an attempt had links to is as it was.
    pub fn is_unchanged(&self, lease: &Lease) -> bool {
        lease.0.iter().filter(|(entry, targets)| !self.check(entry, targets)).count() == 0
    }

    /// Moves an output in, for the units that will read it here. No process may still write to it.
    pub fn adopt(&self, digest: Digest, path: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let executable = metadata.mode() & 0o100 != 0;
        let key = Key { digest, kind: Kind::File { executable } };
        // A file with another name is an input, or the user's own.
        if metadata.nlink() > 1
            || metadata.len() != digest.size
            || digest.size > self.limit_bytes
            || self.entries().contains_key(&key)
        {
            return Ok(());
        }
        self.trim(self.limit_bytes - digest.size);
        let entry = self.new_entry(key)?;
        key.seal(&file, executable).and_then(|()| fs::rename(path, &entry.path))?;
        let known = matches!(self.entries().entry(key).or_insert(State::Here(entry.clone(), Instant::now())), State::Here(kept, _) if Arc::ptr_eq(kept, &entry));
        if !known {
            entry.remove();
        }
        Ok(())
    }

    /// Where a whole file with this digest is, if there is one.
    pub fn find(&self, digest: Digest) -> Option<PathBuf> {
        let entries = self.entries();
        [false, true].into_iter().find_map(|executable| {
            match entries.get(&Key { digest, kind: Kind::File { executable } })? {
                State::Here(entry, _) => Some(entry.path.clone()),
                State::Arriving => None,
            }
        })
    }

    /// Evicts what has gone unused longest, until at most `bytes` are held or the rest is in use.
    pub fn trim(&self, bytes: u64) {
        let mut entries = self.entries();
        let here = || {
            entries
                .values()
                .filter_map(|state| if let State::Here(entry, used) = state { Some((*used, entry)) } else { None })
        };
        let mut excess = here().map(|(_, entry)| entry.key.digest.size).sum::<u64>().saturating_sub(bytes);
        let mut unused: Vec<_> = here().filter(|(_, entry)| excess > 0 && Arc::strong_count(entry) == 1).collect();
        unused.sort_by_key(|(used, _)| *used);
        let mut evicted = Vec::new();
        for (_, entry) in unused {
            if excess > 0 {
                excess = excess.saturating_sub(entry.key.digest.size);
                evicted.push(entry.clone());
            }
        }
        evicted.iter().for_each(|entry| drop(entries.remove(&entry.key)));
        drop(entries);
        evicted.iter().for_each(|entry| entry.remove());
    }
}

fn write(entry: &Entry, from: &mut dyn BufRead) -> io::Result<()> {
    let key = entry.key;
    if let Kind::File { executable } = key.kind {
        let mut file = create_file(&entry.path, executable, false)?;
        return key.digest.copy(from, &mut file).and_then(|()| key.seal(&file, executable));
    }
    let bytes = key.digest.read(from)?;
    fs::create_dir(&entry.path)?;
    pack::members(&bytes)?.iter().enumerate().try_for_each(|(position, member)| {
        let mut file = create_file(&entry.path.join(position.to_string()), member.executable, false)?;
        file.write_all(member.content).and_then(|()| key.seal(&file, member.executable))
    })
}

fn link(cached: &Path, target: &Path, private: bool) -> io::Result<()> {
    match (!private).then(|| fs::hard_link(cached, target)) {
        Some(Err(error)) if error.kind() != io::ErrorKind::TooManyLinks => Err(error),
        Some(Ok(())) => Ok(()),
        _ => fs::copy(cached, target).map(drop),
    }
    .map_err(at(target))
}
