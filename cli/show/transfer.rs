//! The progress of a long upload or download: a bar on a terminal, and a line now and then in a pipe.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fanwave_plan::{Micros, size};
use fanwave_proto::transfer::Tally;
use indicatif::{ProgressBar, ProgressStyle};

use super::{BARS, note};

const LOOKED_AT_EVERY: Duration = Duration::from_millis(200);
/// Nothing is shown of a transfer that takes less.
const BAR_AFTER: Duration = Duration::from_secs(1);
const LINE_EVERY: Duration = Duration::from_secs(5);

/// Shows a tally until it is dropped.
pub struct TransferBar {
    ends: Option<mpsc::Sender<()>>,
    drawing: Option<JoinHandle<()>>,
}

impl TransferBar {
    /// `doing` is `Sending` or `Fetching`.
    pub fn start(doing: &'static str, tally: Arc<Tally>) -> Self {
        let (ends, ended) = mpsc::channel();
        let draw = move || {
            let mut screen = Screen { doing, bar: None, quiet_since: Instant::now() };
            while ended.recv_timeout(LOOKED_AT_EVERY) == Err(RecvTimeoutError::Timeout) {
                screen.show(tally.done(), tally.expected());
            }
            screen.clear();
        };
        Self { ends: Some(ends), drawing: Some(std::thread::spawn(draw)) }
    }
}

impl Drop for TransferBar {
    fn drop(&mut self) {
        self.ends = None;
        self.drawing.take().map(JoinHandle::join);
    }
}

struct Screen {
    doing: &'static str,
    /// With how much had moved when it appeared.
    bar: Option<(ProgressBar, u64)>,
    /// Since when bytes have been moving and nothing has been shown.
    quiet_since: Instant,
}

impl Screen {
    fn show(&mut self, done: u64, expected: u64) {
        if done >= expected {
            return self.clear();
        }
        if std::io::stderr().is_terminal() && self.quiet_since.elapsed() >= BAR_AFTER {
            let template = "{prefix} {bar:24} {binary_bytes} of {binary_total_bytes}{msg}";
            let style = || ProgressStyle::with_template(template).expect("the template is valid").progress_chars("█▒·");
            let new = || (BARS.add(ProgressBar::new(expected).with_style(style()).with_prefix(self.doing)), done);
            let (bar, done_at_first) = self.bar.get_or_insert_with(new);
            bar.set_length(expected);
            bar.set_position(done);
            // What had moved before the bar appeared went partly into buffers, and says little of the link.
            let per_second = done.saturating_sub(*done_at_first) as f64 / bar.elapsed().as_secs_f64();
            if bar.elapsed() >= BAR_AFTER && per_second >= 1.0 {
                let left = Micros::from_seconds(((expected - done) as f64 / per_second).ceil());
                bar.set_message(format!(", at {}/s, {left} left", size(per_second as u64)));
            }
        } else if self.quiet_since.elapsed() >= LINE_EVERY {
            note(format_args!("{}: {} of {}", self.doing, size(done), size(expected)));
            self.quiet_since = Instant::now();
        }
    }

    fn clear(&mut self) {
        self.quiet_since = Instant::now();
        if let Some((bar, _)) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}
