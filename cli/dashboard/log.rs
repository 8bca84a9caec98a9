//! The end of a task's log, as a terminal would have shown it.

use fanwave_core::RunId;
use fanwave_proto::{digest, v1};
use serde::Serialize;

use super::question::Question;
use crate::lab::Handle;
use crate::recent::Recent;
use crate::show::terminal;

const LOG_BYTES: usize = 200 << 10;
const LIVE_LOGS_KEPT: usize = 32;

#[derive(Clone, Default, Serialize)]
pub struct Log {
    /// Whose it is, in a unit with items.
    item: Option<u32>,
    /// Tells one attempt's log from the next one's.
    attempt: u64,
    text: String,
    is_cut: bool,
    gap: Option<Gap>,
}

/// Why more may have been printed than is shown.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Gap {
    Unanswered,
    /// The attempt was lost with its worker.
    Lost,
    /// It stays with the run's submitter.
    Private,
}

impl Log {
    pub fn item(&self) -> Option<u32> {
        self.item
    }

    async fn of(bytes: Vec<u8>) -> anyhow::Result<Self> {
        let render = move || {
            let mut start = bytes.len().saturating_sub(LOG_BYTES);
            if start > 0 {
                start += bytes[start..]
                    .iter()
                    .position(|&byte| byte == b'\n')
                    .filter(|&at| at < LOG_BYTES / 2)
                    .map_or(0, |at| at + 1);
            }
            Self { text: terminal::as_shown(&bytes[start..]), is_cut: start > 0, ..Self::default() }
        };
        Ok(tokio::task::spawn_blocking(render).await?)
    }
}

pub struct Logs {
    /// What each running attempt had printed when its worker last answered.
    live: Recent<(RunId, u64), Log>,
}

impl Logs {
    pub fn new() -> Self {
        Self { live: Recent::new(LIVE_LOGS_KEPT) }
    }

    /// For a unit with items, that of a running item, or else of the first that is worth showing.
    pub async fn read(&self, run: &Handle, asked: &Question) -> anyhow::Result<Log> {
        let read = async |item: Option<u32>| {
            let task = Some(v1::TaskRef { item, ..run.task(&asked.task()) });
            let request = v1::LogRequest { task, number: asked.attempt, one_item: true, ..Default::default() };
            anyhow::Ok(run.client().read_log(request).await?.into_inner())
        };
        let mut item = asked.item;
        let mut piece = read(item).await?;
        if let Some(shown) = piece.running_item.or(piece.items.first().copied()) {
            item = Some(shown);
            piece = read(item).await?;
        }
        Ok(Log { item, attempt: piece.attempt, ..self.shown(run, piece).await? })
    }

    async fn shown(&self, run: &Handle, piece: v1::LogPiece) -> anyhow::Result<Log> {
        let attempt = (run.id(), piece.attempt);
        let last_seen = self.live.get(&attempt);
        let stored = piece.blob.as_deref().map(digest::decode).transpose()?;
        if piece.is_unanswered {
            return Ok(Log { gap: Some(Gap::Unanswered), ..last_seen.unwrap_or_default() });
        }
        if !piece.data.is_empty() {
            let log = Log::of(piece.data.into()).await?;
            self.live.put(attempt, log.clone());
            return Ok(log);
        }
        let Some(stored) = stored.filter(|log| log.size > 0) else {
            let is_running = piece.state == fanwave_core::UnitState::InProgress.to_string();
            let gap = (last_seen.is_some() && !is_running).then_some(Gap::Lost);
            return Ok(Log { gap, ..last_seen.unwrap_or_default() });
        };
        match run.with_blobs(move |blobs| Ok(blobs.bytes(stored)?)).await {
            Ok(bytes) => Log::of(bytes).await,
            Err(error) if crate::exit::is_unreachable(&error) => Err(error),
            Err(_) => Ok(Log { gap: Some(Gap::Private), ..Log::default() }),
        }
    }
}
