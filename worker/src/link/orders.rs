//! Doing what the coordinator says.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fanwave_blobs::{Parcel, capture};
use fanwave_proto::transfer::Remote;
use fanwave_proto::v1::from_worker::Message;
use fanwave_proto::v1::result::Outcome;
use fanwave_proto::v1::to_worker::Message as Order;
use fanwave_proto::{digest, v1};

use super::{FIRST_PAUSE, Worker};
use crate::attempt::{Attempt, Control, Stop};
use crate::capacity::{BookedGpu, GpuClaim};
use crate::system;

/// An assignment that is in the ledger.
struct Taken {
    spec: v1::Assignment,
    control: Arc<Control>,
    remote: Remote,
    gpus: Vec<BookedGpu>,
}

impl Worker {
    pub(super) fn obey(&mut self, order: v1::ToWorker) {
        let link = self.link.as_mut().expect("the order came over it");
        link.heard_at = system::uptime();
        match order.message {
            Some(Order::Welcome(welcome)) => {
                (link.welcomed, self.pause) = (true, FIRST_PAUSE);
                self.patience = Duration::from_micros(welcome.patience_micros);
                self.joined.send_replace(true);
                self.upkeep.note_need();
                tracing::info!("{} has joined the lab", self.config.name);
            }
            Some(Order::Start(assignment)) => self.gather(*assignment),
            Some(Order::Stop(attempt)) => {
                self.ledger.get(attempt).into_iter().for_each(|held| held.control.request_stop(Stop::Asked))
            }
            Some(Order::Release(release)) => {
                release.attempts.into_iter().for_each(|attempt| self.ledger.release(attempt))
            }
            Some(Order::ReadLog(query)) => self.send(Message::Log(self.read_log(query))),
            // A submitter's cache holds private inputs.
            Some(Order::Resupply(blob)) if self.config.shared => self.resupply(&blob),
            Some(Order::Ping(_) | Order::Resupply(_)) | None => {}
        }
    }

    fn gather(&mut self, assignment: v1::Assignment) {
        self.gathering.push(assignment);
        if self.gathering.len() >= self.gathering[0].group_size as usize {
            let taken: Vec<_> =
                std::mem::take(&mut self.gathering).into_iter().filter_map(|spec| self.take_on(spec)).collect();
            if !taken.is_empty() {
                self.start(taken);
            }
        }
    }

    fn take_on(&mut self, spec: v1::Assignment) -> Option<(Taken, GpuClaim)> {
        // After a goodbye the coordinator takes it that no start arrived.
        let head = spec.attempt.as_ref().filter(|_| !self.said_goodbye)?;
        let control = self.ledger.add(head.clone())?;
        self.upkeep.watch_memory(head, &control);
        let gpus = self.meter.gpus.claim(head.booking.as_ref().map_or(&[], |booking| &booking.gpus));
        let Some(gpus) = gpus.filter(|_| !self.leaving && !self.meter.is_closed()) else {
            // The reason goes first, so that the task is not sent straight back.
            self.heartbeat(None);
            self.report(v1::Result {
                attempt: head.id,
                outcome: Some(Outcome::Declined(v1::Nothing {})),
                ..Default::default()
            });
            return None;
        };
        let attempt = Some(v1::AttemptRef { attempt: head.id, session: self.home.session });
        let remote = Remote { attempt, cancel: control.transfers.clone(), ..self.remote.clone() };
        Some((Taken { spec, control, remote, gpus: gpus.devices().into() }, gpus))
    }

    fn start(&mut self, taken: Vec<(Taken, GpuClaim)>) {
        let (site, finished) = (self.site.clone(), self.finished.0.clone());
        self.upkeep.note_work();
        self.threads.spawn_blocking(move || {
            let ((taken, mut gpus), oom_kills): ((Vec<_>, Vec<_>), _) =
                (taken.into_iter().unzip(), site.oom_kills.load(Ordering::Relaxed));
            let attempts = taken.iter().map(|Taken { spec, control, remote, gpus }| Attempt {
                site: &site,
                spec,
                control,
                remote,
                gpus,
                oom_kills,
                spent: Default::default(),
                start: std::time::Instant::now(),
                phases: Default::default(),
                notes: Default::default(),
            });
            Attempt::run_together(&attempts.collect::<Vec<_>>(), |result| {
                gpus.clear();
                finished.send(result).ok();
            });
        });
    }

    fn read_log(&self, query: v1::LogQuery) -> v1::LogData {
        let log = self.ledger.get(query.attempt).map(|held| held.control.log());
        let (data, offset) = log.map_or((Vec::new(), query.offset), |log| (log.since(query.offset), log.total()));
        v1::LogData { query: query.query, data: self.site.runners.keys.blot_out(data).into(), offset }
    }

    fn resupply(&self, blob: &[u8]) {
        let Some(cached) = digest::decode(blob).ok().and_then(|wanted| self.site.stager.cache().find(wanted)) else {
            return;
        };
        let remote = Remote { patience: Duration::ZERO, ..self.remote.clone() };
        self.threads.spawn_blocking(move || {
            let (wanted, mut parcel) = (cached.digest(), Parcel::default());
            if let Err(error) = capture(cached.path(), &mut parcel).and_then(|_| remote.upload(&parcel, &[wanted])) {
                tracing::warn!("could not send blob {wanted} again: {error}");
            }
        });
    }
}
