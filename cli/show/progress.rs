//! A run's progress: bars by wave on a terminal, and plain lines in a pipe.

use std::io::IsTerminal;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fanwave_plan::Micros;
use fanwave_proto::v1;
use indicatif::{ProgressBar, ProgressStyle};

use super::{BARS, note, plain};

const BAR: usize = 24;
const MOVES_SHOWN: usize = 4;
const LINE_EVERY: Duration = Duration::from_secs(5);

fn total(counts: &v1::Counts) -> u32 {
    counts.blocked + counts.pending + counts.in_progress + counts.completed + counts.failed + counts.cancelled
}

/// `3/8 units, 2 running, 1 failed`, counting items as well where there are some.
pub fn tally(counts: Option<v1::Counts>, items: Option<&v1::ItemsView>) -> String {
    let counts = counts.unwrap_or_default();
    let extras = |running: u64, failed: u64| {
        [(running, "running"), (failed, "failed")].into_iter().filter(|(number, _)| *number > 0)
    };
    let mut parts = vec![format!("{}/{} units", counts.completed, total(&counts))];
    let running = if items.is_some_and(|items| items.running > 0) { 0 } else { counts.in_progress };
    parts.extend(extras(running.into(), counts.failed.into()).map(|(number, state)| format!("{number} {state}")));
    if let Some(items) = items {
        parts.push(format!("{}/{} items", items.completed, items.total));
        parts.extend(extras(items.running, items.failed).map(|(number, state)| format!("{number} {state}")));
    }
    parts.join(", ")
}

pub fn headline(summary: &v1::RunSummary) -> String {
    let left = summary
        .eta_seconds
        .filter(|&left| left >= 1.0)
        .map(|left| format!(", about {} left", Micros::from_seconds(left)));
    format!(
        "{} after {}{}",
        tally(summary.counts, summary.items.as_ref()),
        Micros::from_seconds(summary.seconds),
        left.unwrap_or_default()
    )
}

pub fn wave_lines(summary: &v1::RunSummary) -> impl Iterator<Item = String> {
    let digits = summary.wave_count.saturating_sub(1).to_string().len();
    summary.waves.iter().map(move |wave| {
        let counts = wave.counts.unwrap_or_default();
        let of_units = |part: u32| part as usize * BAR / total(&counts).max(1) as usize;
        let (done, running) = match wave.items.as_ref().filter(|items| items.total > 0 && counts.in_progress > 0) {
            Some(items) => [items.completed, items.completed + items.running]
                .map(|part| (part * BAR as u64 / items.total) as usize)
                .into(),
            None => (of_units(counts.completed), of_units(counts.completed + counts.in_progress)),
        };
        let bar = "█".repeat(done) + &"▒".repeat(running - done) + &"·".repeat(BAR - running);
        format!("wave {:digits$}  {bar}  {}", wave.wave, tally(wave.counts, wave.items.as_ref()))
    })
}

/// Draws on a thread of its own, so that a terminal or pipe that is not being read holds up no unit.
pub struct Progress {
    messages: Option<SyncSender<Message>>,
    drawing: Option<JoinHandle<()>>,
}

enum Message {
    Line(String),
    Settled { units: Vec<v1::UnitView>, is_small_run: bool },
    Summary(Box<v1::RunSummary>),
}

impl Progress {
    pub fn start() -> Self {
        let (messages, received) = sync_channel(64);
        let drawing = std::thread::spawn(move || Screen::new().draw(received));
        Self { messages: Some(messages), drawing: Some(drawing) }
    }

    /// Drops the message if the screen is behind. The closing report says the same things.
    fn send(&self, message: Message) {
        if let Some(sender) = &self.messages {
            sender.try_send(message).ok();
        }
    }

    pub fn say(&self, line: String) {
        self.send(Message::Line(line));
    }

    pub fn show(&self, update: v1::Update) {
        self.send(Message::Settled { units: update.settled, is_small_run: update.has_every_unit });
        if let Some(summary) = update.summary {
            self.send(Message::Summary(Box::new(summary)));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.messages = None;
        self.drawing.take().map(JoinHandle::join);
    }
}

struct Screen {
    bar: Option<ProgressBar>,
    last_line: (Instant, String),
    held_up: Option<String>,
}

impl Screen {
    fn new() -> Self {
        let style = || ProgressStyle::with_template("{msg}").expect("the template is valid");
        let bar = std::io::stderr().is_terminal().then(|| BARS.add(ProgressBar::no_length().with_style(style())));
        Self { bar, last_line: (Instant::now(), String::new()), held_up: None }
    }

    fn draw(mut self, messages: Receiver<Message>) {
        for message in messages {
            match message {
                Message::Line(line) => self.say(line),
                Message::Settled { units, is_small_run } => {
                    units.iter().for_each(|unit| self.settled(unit, is_small_run))
                }
                Message::Summary(summary) => self.update(&summary),
            }
        }
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }

    fn say(&self, line: impl std::fmt::Display) {
        match &self.bar {
            Some(bar) => bar.suspend(|| note(line)),
            None => note(line),
        }
    }

    fn settled(&self, unit: &v1::UnitView, is_small_run: bool) {
        let by = unit.model.as_ref().map(|model| format!(" by {model}")).unwrap_or_default();
        let on = unit.worker.as_ref().map(|worker| format!("{by} on {worker}")).unwrap_or_default();
        let took = Micros::from_seconds(unit.ended.unwrap_or(0.0) - unit.started.unwrap_or(0.0));
        match &unit.error {
            Some(error) => self.say(format_args!("wave {}: {} failed{on}: {error}", unit.wave, unit.id)),
            None if !is_small_run || self.bar.is_some() => {}
            None if unit.reused => self.say(format_args!("wave {}: {} reused", unit.wave, unit.id)),
            None => self.say(format_args!("wave {}: {} completed{on} in {took}", unit.wave, unit.id)),
        }
    }

    fn update(&mut self, summary: &v1::RunSummary) {
        if let Some(bar) = &self.bar {
            let under_way = summary.moved.iter().flat_map(|moved| &moved.under_way).take(MOVES_SHOWN);
            let moves = under_way.map(|moved| format!("{} is receiving {moved}", moved.to));
            let lines: Vec<String> =
                wave_lines(summary).chain([headline(summary)]).chain(moves).chain(summary.held_up.clone()).collect();
            return bar.set_message(plain(&lines.join("\n")).into_owned());
        }
        if summary.held_up != self.held_up {
            summary.held_up.iter().for_each(note);
            self.held_up.clone_from(&summary.held_up);
        }
        let line = tally(summary.counts, summary.items.as_ref());
        if self.last_line.0.elapsed() >= LINE_EVERY && line != self.last_line.1 {
            note(headline(summary));
            self.last_line = (Instant::now(), line);
        }
    }
}
