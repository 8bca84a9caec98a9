//! Following what an agent or a program prints.

use std::time::Duration;

use fanwave_plan::{Runner, Spend};

use super::budget;
use super::set_aside::SetAside;
use super::verdict::Verdict;
use crate::attempt::stage::StagedJob;
use crate::control::Stop;
use crate::process::{ProcessTree, Stream, Watch};
use crate::runners::Keys;
use crate::runners::presets::{Preset, Session};

/// A longer line is logged in pieces, and is no event.
const LINE_BYTES: usize = 16 << 20;

/// Takes output a line at a time, so that no key is split between two pieces.
pub struct Listener<'a> {
    runner: &'a Runner,
    jobs: &'a [&'a StagedJob<'a>],
    preset: Option<Preset>,
    keys: &'a Keys,
    /// For each [`Stream`].
    unfinished: [Vec<u8>; 2],
    session: Session,
    /// The last line about the cost in the log.
    cost_told: Option<String>,
    /// The lines that are verdicts, in order.
    lines: Vec<Verdict>,
    /// The folder's own settings, until the agent is under way.
    set_aside: Option<SetAside>,
    put_back: std::io::Result<()>,
}

impl<'a> Listener<'a> {
    pub fn new(
        jobs: &'a [&'a StagedJob<'a>],
        runner: &'a Runner,
        preset: Option<Preset>,
        session: Session,
        set_aside: Option<SetAside>,
    ) -> Self {
        let keys = jobs[0].attempt().site().keys();
        Self {
            jobs,
            runner,
            preset,
            keys,
            unfinished: Default::default(),
            session,
            cost_told: None,
            lines: Vec::new(),
            set_aside,
            put_back: Ok(()),
        }
    }

    /// The session, the verdicts that a program has printed with the last first, and whether the folder's settings are back.
    pub fn finish(mut self) -> (Session, Vec<Verdict>, std::io::Result<()>) {
        self.flush(Stream::Stderr);
        self.flush(Stream::Stdout);
        self.put_settings_back();
        self.lines.reverse();
        (self.session, self.lines, self.put_back)
    }

    /// In dollars too, if the agent states those or its runner has a price.
    fn cost_so_far(&self) -> Option<String> {
        let tokens = self.session.tokens_so_far()?;
        let spend = budget::settled(self.runner, Spend::NOTHING, Some(tokens), self.session.dollars());
        let dollars = (!spend.cost_unknown).then(|| format!(", ${:.4}", Spend::dollars(spend.nanodollars)));
        Some(format!("[fanwave: so far {} tokens in, {} out{}]\n", tokens.0, tokens.1, dollars.unwrap_or_default()))
    }

    fn hear(&mut self, stream: Stream, line: &[u8]) {
        self.jobs.iter().for_each(|staged| staged.enclosure().hear(line));
        let line = String::from_utf8_lossy(line);
        let is_stdout = stream == Stream::Stdout;
        let event = self.preset.filter(|_| is_stdout).zip(serde_json::from_str(&line).ok());
        let mut said = event.map_or_else(|| line.to_string(), |(preset, event)| preset.hear(&event, &mut self.session));
        if is_stdout && self.preset.is_none() {
            self.lines.extend(serde_json::from_str::<Verdict>(&line).ok().filter(|verdict| verdict.task.is_some()));
            self.session.prints(&line);
        }
        if self.session.is_under_way() {
            self.put_settings_back();
        }
        let cost = self.cost_so_far();
        if cost != self.cost_told {
            said.extend(cost.as_deref());
            self.cost_told = cost;
        }
        let said = self.keys.hide(&said);
        self.jobs.iter().for_each(|staged| staged.attempt().control().log().push(said.as_bytes()));
    }

    fn put_settings_back(&mut self) {
        if let Some(set_aside) = self.set_aside.take() {
            self.put_back = set_aside.put_back();
        }
    }

    fn flush(&mut self, stream: Stream) {
        let line = std::mem::take(&mut self.unfinished[stream as usize]);
        self.hear(stream, &line);
    }
}

impl Watch for Listener<'_> {
    fn starting(&mut self, tree: &ProcessTree) {
        for (position, staged) in self.jobs.iter().enumerate() {
            staged.attempt().control().attach(tree, position == 0);
        }
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let unfinished = &mut self.unfinished[stream as usize];
            unfinished.extend(piece);
            if piece.ends_with(b"\n") || unfinished.len() > LINE_BYTES {
                self.flush(stream);
            }
        }
    }

    fn wants_stop(&self) -> Option<Duration> {
        self.jobs.iter().find_map(|staged| staged.attempt().control().stop()).map(Stop::grace)
    }
}
