//! The progress of a long upload or download: a bar on a terminal, and a line now and then in a pipe.

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fanwave_plan::size;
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
    bar: Option<ProgressBar>,
    /// Since when bytes have been moving and nothing has been shown.
    quiet_since: Instant,
}

impl Screen {
    fn show(&mut self, done: u64, expected: u64) {
        if done >= expected {
            return self.clear();
        }
        if std::io::stderr().is_terminal() && self.quiet_since.elapsed() >= BAR_AFTER {
            let template =
                "{msg} {bar:24} {binary_bytes} of {binary_total_bytes}, at {binary_bytes_per_sec}, {eta} left";
            let style = || ProgressStyle::with_template(template).expect("the template is valid").progress_chars("█▒·");
            let bar = self.bar.get_or_insert_with(|| {
                let bar = BARS
                    .add(ProgressBar::new(expected).with_style(style()).with_message(self.doing).with_position(done));
                bar.reset_eta();
                bar
            });
            bar.set_length(expected);
            bar.set_position(done);
        } else if self.quiet_since.elapsed() >= LINE_EVERY {
            note(format_args!("{}: {} of {}", self.doing, size(done), size(expected)));
            self.quiet_since = Instant::now();
        }
    }

    fn clear(&mut self) {
        self.quiet_since = Instant::now();
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }
}
