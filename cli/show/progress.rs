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

/// `3/8 units, 1 failed, 12/40 items, 2 failed, 5 running`. The last counts tasks.
pub fn tally(counts: Option<v1::Counts>, items: Option<&v1::ItemsView>, running: u32) -> String {
    let counts = counts.unwrap_or_default();
    let extra = |number: u64, state: &str| (number > 0).then(|| format!("{number} {state}"));
    let mut parts = vec![format!("{}/{} units", counts.completed, counts.total())];
    parts.extend(extra(counts.failed.into(), "failed"));
    if let Some(items) = items {
        parts.push(format!(
            "{}/{} items{}",
            items.completed,
            items.total,
            if items.growing() { " so far" } else { "" }
        ));
        parts.extend(extra(items.failed, "failed"));
    }
    parts.extend(extra(running.into(), "running"));
    parts.join(", ")
}

pub fn tally_of(summary: &v1::RunSummary) -> String {
    tally(summary.counts, summary.items.as_ref(), summary.running)
}

pub fn headline(summary: &v1::RunSummary) -> String {
    let time = Micros::from_seconds;
    let left = match (summary.eta_seconds, &summary.eta_doubt) {
        (Some(left), _) if left >= 1.0 => format!(", about {} left", time(left)),
        (_, Some(doubt)) if doubt.least_seconds >= 1.0 => format!(", at least {} left", time(doubt.least_seconds)),
        _ => String::new(),
    };
    format!("{} after {}{left}", tally_of(summary), time(summary.seconds))
}

pub fn wave_lines(summary: &v1::RunSummary) -> impl Iterator<Item = String> {
    let digits = summary.wave_count.saturating_sub(1).to_string().len();
    summary.waves.iter().map(move |wave| {
        let tasks =
            u64::from(wave.counts.unwrap_or_default().total()) + wave.items.as_ref().map_or(0, |items| items.total);
        let done = ((wave.progress * BAR as f64) as usize).min(BAR);
        let running = (wave.running as usize * BAR).div_ceil(tasks.max(1) as usize).min(BAR - done);
        let bar = "█".repeat(done) + &"▒".repeat(running) + &"·".repeat(BAR - done - running);
        format!("wave {:digits$}  {bar}  {}", wave.wave, tally(wave.counts, wave.items.as_ref(), wave.running))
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
        // A reason may count down, and is said again only if more than its figures have changed.
        let gist = summary.held_up.as_ref().map(|why| why.replace(|c: char| c.is_ascii_digit(), ""));
        if gist.is_some() && gist != self.held_up {
            summary.held_up.iter().for_each(note);
            self.held_up = gist;
        }
        let line = tally_of(summary);
        if self.last_line.0.elapsed() >= LINE_EVERY && line != self.last_line.1 {
            note(headline(summary));
            self.last_line = (Instant::now(), line);
        }
    }
}
