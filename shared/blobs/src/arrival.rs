//! A large blob on its way into a file. Only proven pieces are written, so others can read them at
//! once, and a broken transfer goes on after the last of them.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak};
use std::time::Duration;

use crate::{Cut, Damaged, Digest, Outline, at, sparse, streamed};

/// The longest that a reader waits for a piece before it is told to ask again.
const WAIT: Duration = Duration::from_millis(500);
/// How many arrivals are opened between two sweeps for those that have been dropped.
const SWEPT_EVERY: usize = 256;

/// Whether an arriving blob is likely to be read from memory soon.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caching {
    Keep,
    LetGo,
}

/// A folder of arriving blobs.
#[derive(Debug)]
pub struct Arrivals {
    folder: PathBuf,
    caching: Caching,
    open: Mutex<HashMap<Digest, Weak<Arrival>>>,
    broken_off: Arc<BrokenOff>,
}

/// For the arrivals that were dropped half way, how many pieces this process has proven. It need not read those again.
type BrokenOff = Mutex<HashMap<Digest, usize>>;

impl Arrivals {
    pub fn new(folder: PathBuf, caching: Caching) -> Self {
        Self { folder, caching, open: Mutex::default(), broken_off: Arc::default() }
    }

    /// All who send or read the blob meanwhile share one arrival.
    pub fn of(&self, digest: Digest) -> Arc<Arrival> {
        let mut open = self.open.lock().expect("no holder panics");
        if let Some(known) = open.get(&digest).and_then(Weak::upgrade).filter(|known| !known.is_placed()) {
            return known;
        }
        if open.len().is_multiple_of(SWEPT_EVERY) {
            open.retain(|_, arrival| arrival.strong_count() > 0);
        }
        let progress =
            Progress { path: self.folder.join(format!("{digest}.part")), file: None, outline: None, proven: 0 };
        let arrival = Arc::new(Arrival {
            digest,
            caching: self.caching,
            progress: Mutex::new(progress),
            grown: Condvar::new(),
            broken_off: self.broken_off.clone(),
            placing: Mutex::default(),
            is_placed: AtomicBool::default(),
        });
        open.insert(digest, Arc::downgrade(&arrival));
        arrival
    }

    /// Removes what broken transfers left at least this long ago.
    pub fn remove_abandoned(&self, age: Duration) {
        self.remove_abandoned_if(|_, file| file.modified().is_ok_and(|time| time.elapsed().unwrap_or_default() >= age));
    }

    /// Leaves no more than `most_bytes` of what transfers have left, besides that of the `wanted` blobs. Returns how much that is.
    pub fn trim_abandoned(&self, most_bytes: u64, wanted: &[Digest]) -> u64 {
        let mut kept = 0;
        self.remove_abandoned_if(|digest, file| {
            if digest.is_some_and(|digest| wanted.contains(&digest)) {
                return false;
            }
            let is_too_much = kept + file.len() > most_bytes;
            if !is_too_much {
                kept += file.len();
            }
            is_too_much
        });
        kept
    }

    fn remove_abandoned_if(&self, mut is_unwanted: impl FnMut(Option<Digest>, &fs::Metadata) -> bool) {
        for path in self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Ok(file) = File::open(&path) else { continue };
            let digest = path.file_prefix().and_then(|name| name.to_str()?.parse().ok());
            if file.metadata().is_ok_and(|found| is_unwanted(digest, &found)) && file.try_lock().is_ok() {
                fs::remove_file(&path).ok();
            }
        }
    }
}

/// The sender began after the last piece that is here. It should ask where to begin, and send again.
#[derive(Debug, thiserror::Error)]
#[error("less of the blob has arrived than its sender was told")]
pub struct OutOfStep;

impl OutOfStep {
    pub fn is_in(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

#[derive(Debug)]
pub struct Arrival {
    digest: Digest,
    caching: Caching,
    progress: Mutex<Progress>,
    grown: Condvar,
    broken_off: Arc<BrokenOff>,
    placing: Mutex<()>,
    is_placed: AtomicBool,
}

#[derive(Debug)]
struct Progress {
    path: PathBuf,
    /// It is locked, as several processes may share the folder.
    file: Option<Arc<File>>,
    outline: Option<Outline>,
    /// How many pieces, from the first, are in the file.
    proven: usize,
}

impl Progress {
    fn open_file(&mut self) -> io::Result<Arc<File>> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let folder = self.path.parent().expect("it is in a folder");
        fs::create_dir_all(folder)?;
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&self.path)?;
        if file.try_lock().is_err() {
            (file, self.path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
            file.lock()?;
        }
        Ok(self.file.insert(Arc::new(file)).clone())
    }

    /// Keeps the sound pieces that an earlier transfer left in the file.
    fn begin(&mut self, outline: Outline, proven_before: usize) -> io::Result<()> {
        let (file, cut) = (self.open_file()?, Cut::of(outline.digest()));
        let mut bytes = Vec::new();
        let is_sound = |&piece: &usize| {
            piece < proven_before || (cut.read(piece, &file, &mut bytes).is_ok() && outline.proves(piece, &bytes))
        };
        self.proven = (0..cut.piece_at(file.metadata()?.len())).take_while(is_sound).count();
        file.set_len(cut.start(self.proven))?;
        self.outline = Some(outline);
        Ok(())
    }

    fn start_over(&mut self) {
        fs::remove_file(&self.path).ok();
        (self.file, self.outline, self.proven) = (None, None, 0);
    }
}

impl Arrival {
    pub fn digest(&self) -> Digest {
        self.digest
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().expect("no holder panics")
    }

    fn is_placed(&self) -> bool {
        self.is_placed.load(Ordering::Acquire)
    }

    /// How many bytes need not be sent.
    pub fn offset(&self) -> u64 {
        let (mut progress, cut) = (self.progress(), Cut::of(self.digest));
        if progress.outline.is_some() || !progress.path.exists() {
            return cut.start(progress.proven);
        }
        let left_behind = progress.open_file().and_then(|file| file.metadata()).map_or(0, |file| file.len());
        cut.start(cut.piece_at(left_behind))
    }

    /// Takes the blob's outline from the front of `from`, and then its bytes from `offset` on.
    /// Several senders may do so at once.
    pub fn receive(&self, offset: u64, from: &mut dyn BufRead) -> io::Result<()> {
        let (outline, cut) = (Outline::read(self.digest, from)?, Cut::of(self.digest));
        let proven_before = || self.broken_off.lock().expect("no holder panics").remove(&self.digest).unwrap_or(0);
        self.change(|progress| {
            if progress.outline.is_none() { progress.begin(outline.clone(), proven_before()) } else { Ok(()) }
        })?;
        let mut gathered = Vec::new();
        for piece in cut.piece_at(offset)..cut.count() {
            let length = cut.length(piece);
            if let Some(bytes) = from.fill_buf()?.get(..length) {
                self.add(&outline, piece, bytes)?;
                from.consume(length);
            } else {
                gathered.resize(length, 0);
                from.read_exact(&mut gathered)?;
                self.add(&outline, piece, &gathered)?;
            }
        }
        if self.progress().proven == cut.count() { Ok(()) } else { Err(io::Error::other(OutOfStep)) }
    }

    fn add(&self, outline: &Outline, piece: usize, bytes: &[u8]) -> io::Result<()> {
        if piece > self.progress().proven {
            return Err(io::Error::other(OutOfStep));
        }
        if !outline.proves(piece, bytes) {
            return Err(Damaged(self.digest).into());
        }
        self.change(|progress| {
            let Some(file) = progress.file.as_ref().filter(|_| piece == progress.proven) else { return Ok(()) };
            let start = Cut::of(self.digest).start(piece);
            sparse::append_at(file, start, bytes)?;
            if self.caching == Caching::LetGo {
                streamed::let_go(file, self.digest, start..start + bytes.len() as u64);
            }
            progress.proven += 1;
            Ok(())
        })
    }

    /// If the disk fails, as a full one does, the file is removed.
    fn change(&self, change: impl FnOnce(&mut Progress) -> io::Result<()>) -> io::Result<()> {
        let mut progress = self.progress();
        let changed = change(&mut progress).map_err(at(&progress.path));
        self.grown.notify_all();
        changed.inspect_err(|_| progress.start_over())
    }

    /// Has `place` take the file of a blob that has been received, unless another sender has done so.
    pub fn place(&self, place: impl FnOnce(&File, &Path) -> io::Result<()>) -> io::Result<Outline> {
        let _alone = self.placing.lock().expect("no holder panics");
        let progress = self.progress();
        let (file, outline) = progress.file.clone().zip(progress.outline.clone()).ok_or(io::Error::other(OutOfStep))?;
        let path = progress.path.clone();
        drop(progress);
        if !self.is_placed() {
            place(&file, &path).inspect_err(|_| self.progress().start_over())?;
            self.is_placed.store(true, Ordering::Release);
            // A unit may be given this very file, and may want to lock it.
            file.unlock()?;
        }
        Ok(outline)
    }

    fn wait_for(&self, is_there: impl Fn(&Progress) -> bool) -> Option<MutexGuard<'_, Progress>> {
        let waited = self.grown.wait_timeout_while(self.progress(), WAIT, |progress| !is_there(progress));
        Some(waited.expect("no holder panics").0).filter(|progress| is_there(progress))
    }

    /// `None` if it has not arrived after a short wait.
    pub(crate) fn outline(&self) -> Option<Outline> {
        self.wait_for(|progress| progress.outline.is_some())?.outline.clone()
    }

    /// The file, once it has the piece. `None` if it does not after a short wait.
    pub(crate) fn file_with(&self, piece: usize) -> Option<Arc<File>> {
        self.wait_for(|progress| progress.proven > piece)?.file.clone()
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        let proven = self.progress().proven;
        if proven > 0 && !self.is_placed() {
            self.broken_off.lock().expect("no holder panics").insert(self.digest, proven);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: usize = Digest::LARGE_BYTES as usize / 2;

    fn blob() -> Vec<u8> {
        (0..10 * PIECE + 5).map(|n| (n % 251) as u8).collect()
    }

    fn sent(bytes: &[u8], offset: u64) -> Vec<u8> {
        [Outline::of_bytes(bytes).as_bytes(), &bytes[offset as usize..]].concat()
    }

    #[test]
    fn another_process_goes_on_after_the_last_sound_piece() {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), blob());
        let arrival = || Arrivals::new(folder.path().into(), Caching::Keep).of(Digest::of(&bytes));
        let mut damaged = sent(&bytes, 0);
        damaged[9 * PIECE + 1000] ^= 1;
        assert!(Damaged::in_error(&arrival().receive(0, &mut &damaged[..]).unwrap_err()).is_some());

        let arrival = arrival();
        assert_eq!(arrival.offset(), 9 * PIECE as u64);
        arrival.receive(arrival.offset(), &mut &sent(&bytes, arrival.offset())[..]).unwrap();
        arrival.place(|_, path| fs::rename(path, folder.path().join("whole"))).unwrap();
        assert!(fs::read(folder.path().join("whole")).unwrap() == bytes);
    }

    #[test]
    fn what_was_left_behind_is_checked_before_it_is_kept() {
        let (folder, bytes) = (tempfile::tempdir().unwrap(), blob());
        let mut left = bytes[..8 * PIECE].to_vec();
        left[3 * PIECE] ^= 1;
        fs::write(folder.path().join(format!("{}.part", Digest::of(&bytes))), left).unwrap();
        let arrival = Arrivals::new(folder.path().into(), Caching::Keep).of(Digest::of(&bytes));
        let offset = arrival.offset();
        assert!(OutOfStep::is_in(&arrival.receive(offset, &mut &sent(&bytes, offset)[..]).unwrap_err()));
        assert_eq!(arrival.offset(), 3 * PIECE as u64);
    }

    #[test]
    fn what_was_left_behind_is_trimmed_unless_it_is_wanted_or_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let [wanted, in_use, abandoned] = [1, 2, 3].map(|byte| Digest::of(&[byte]));
        let path = |digest: Digest| folder.path().join(format!("{digest}.part"));
        [wanted, in_use, abandoned].into_iter().for_each(|digest| fs::write(path(digest), [0; 100]).unwrap());
        let holder = File::open(path(in_use)).unwrap();
        holder.lock().unwrap();
        let left = || [wanted, in_use, abandoned].map(|digest| path(digest).exists());
        let arrivals = Arrivals::new(folder.path().into(), Caching::Keep);
        assert_eq!(arrivals.trim_abandoned(200, &[wanted]), 200);
        assert_eq!(left(), [true, true, true]);
        arrivals.trim_abandoned(99, &[wanted]);
        assert_eq!(left(), [true, true, false]);
    }
}
