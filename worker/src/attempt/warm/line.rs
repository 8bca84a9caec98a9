//! The two pipes to a warm process, and the lines that pass through them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::attempt::stage::StagedJob;

const ANSWER_BYTES: usize = 1 << 20;

/// A named pipe, open at both ends, so that neither opening nor writing depends on the process.
pub struct Pipe(File);

impl Pipe {
    pub fn create(path: &Path) -> io::Result<Self> {
        rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
        Ok(Self(rustix::fs::open(path, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into()))
    }

    pub fn has_unread(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0).is_ok_and(|bytes| bytes > 0)
    }

    /// Writes what fits, and returns the rest.
    pub fn write<'b>(&self, bytes: &'b [u8]) -> &'b [u8] {
        if bytes.is_empty() { bytes } else { &bytes[(&self.0).write(bytes).unwrap_or(0)..] }
    }

    /// Adds what has come to `heard`, and returns its first line once that is whole.
    pub fn read_line<'h>(&self, heard: &'h mut Vec<u8>) -> Option<&'h [u8]> {
        let mut piece = [0; 4096];
        let read = (&self.0).read(&mut piece).unwrap_or(0);
        heard.extend(&piece[..read]);
        let text = heard.trim_ascii_start();
        let end = text.iter().position(|&byte| byte == b'\n');
        end.map(|end| &text[..end]).or((heard.len() > ANSWER_BYTES).then_some(text))
    }
}

impl AsFd for Pipe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn number_of(staged: &StagedJob<'_>) -> usize {
    staged.invoker().first_index()
}

pub fn request(staged: &StagedJob<'_>) -> Vec<u8> {
    let item = |text: &str| match staged.procedure().has_rows {
        true => RawValue::from_string(text.into()),
        false => serde_json::value::to_raw_value(text),
    };
    let items: Vec<_> = staged.invoker().items().iter().filter_map(|text| item(text).ok()).collect();
    let items = serde_json::to_string(&items).expect("they are JSON");
    let folder = json!(staged.folders().work().to_string_lossy());
    format!("{{\"task\": {}, \"items\": {items}, \"folder\": {folder}}}\n", number_of(staged)).into_bytes()
}

pub enum Answer {
    Done,
    Failed(String),
    /// The process cannot be trusted with another task.
    Unusable(String),
}

pub fn answer(line: &[u8], staged: &StagedJob<'_>) -> Answer {
    let task = number_of(staged);
    let answer: Value = serde_json::from_slice(line).unwrap_or_default();
    match (answer["task"].as_u64(), answer["ok"].as_bool()) {
        (Some(other), Some(_)) if other != task as u64 => {
            Answer::Unusable(format!("its warm process answered for task {other}, and this is task {task}"))
        }
        (Some(_), Some(true)) => Answer::Done,
        (Some(_), Some(false)) => {
            let reason = answer["reason"].as_str().filter(|reason| !reason.trim().is_empty());
            Answer::Failed(reason.unwrap_or("its warm process answered that it failed, and gave no reason").into())
        }
        _ => Answer::Unusable(format!(
            "its warm process answered {:.200?}, which is not JSON such as {{\"task\": {task}, \"ok\": true}}",
            format!("{:.200}", String::from_utf8_lossy(line))
        )),
    }
}
