//! The file to which a task appends its progress and its metrics, a JSON object on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use serde_json::{Map, Value};

const MOST_METRICS: usize = 64;
const NAME_BYTES: usize = 100;
/// A longer line is passed over.
const LINE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct Progress {
    /// Absent before the task starts, and once it has ended.
    file: Option<PathBuf>,
    offset: u64,
    done: Option<f64>,
    /// The latest value of each.
    metrics: Vec<(String, f64)>,
    is_building: bool,
    /// What the coordinator was last told of that.
    was_building: bool,
}

impl Progress {
    /// What comes before `offset` is another task's.
    pub fn follow(&mut self, file: PathBuf, offset: u64) {
        self.file = Some(file);
        self.offset = offset;
    }

    pub fn set_building(&mut self, is_building: bool) {
        self.is_building = is_building;
    }

    pub fn is_building(&self) -> bool {
        self.is_building
    }

    /// Takes in the whole lines among at most this many new bytes. Says whether there is anything to tell.
    pub fn read(&mut self, most_bytes: u64) -> bool {
        let before = self.offset;
        let _most_tasks_write_none = self.read_lines(most_bytes, false);
        std::mem::replace(&mut self.was_building, self.is_building) != self.is_building || self.offset != before
    }

    /// Takes in all the rest, and returns where that ends.
    pub fn finish(&mut self) -> u64 {
        let _most_tasks_write_none = self.read_lines(u64::MAX, true);
        self.file = None;
        self.offset
    }

    fn read_lines(&mut self, most_bytes: u64, has_ended: bool) -> io::Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        // The task may have put a pipe in its place.
        let mut file =
            File::from(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
        let length = file.metadata()?.len();
        if length < self.offset {
            self.offset = 0;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut lines = BufReader::new(file.take(most_bytes.min(length - self.offset)));
        loop {
            let mut line = Vec::new();
            let read = lines.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if read == 0 || !(has_ended || read == LINE_BYTES || line.ends_with(b"\n")) {
                return Ok(());
            }
            self.offset += read;
            self.take_line(&String::from_utf8_lossy(&line));
        }
    }

    fn take_line(&mut self, line: &str) {
        let parse = |line: &str| serde_json::from_str::<Map<String, Value>>(line);
        // Python writes these for a loss that has diverged. The value before must not stand as the latest.
        let without_non_numbers =
            |_| parse(&line.replace("-Infinity", "null").replace("Infinity", "null").replace("NaN", "null"));
        for (name, value) in parse(line).or_else(without_non_numbers).unwrap_or_default() {
            let known = self.metrics.iter().position(|(own, _)| *own == name);
            match (value.as_f64(), known) {
                (done, _) if name == "progress" => self.done = done,
                (Some(value), Some(position)) => self.metrics[position].1 = value,
                (Some(value), None) if self.metrics.len() < MOST_METRICS && name.len() <= NAME_BYTES => {
                    self.metrics.push((name, value))
                }
                (None, Some(position)) => _ = self.metrics.remove(position),
                (_, None) => {}
            }
        }
    }

    pub fn done(&self) -> Option<f64> {
        self.done
    }

    pub fn metrics(&self) -> Vec<(String, f64)> {
        self.metrics.clone()
    }
}
