//! `logs`.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use fanwave_proto::{digest, v1};

use crate::args::{Global, Logs, TaskName};
use crate::exit::is_unreachable;
use crate::lab::{Handle, REDIAL};
use crate::show::{self, note, plain, terminal};

/// How far one task's log has been printed.
#[derive(Clone, Copy, Default)]
struct Cursor {
    attempt: u64,
    offset: u64,
    has_ended: bool,
}

struct Printer {
    run: Handle,
    follow: bool,
    number: Option<u32>,
    /// With `--json`, what has been read so far.
    gathered: Option<Vec<serde_json::Value>>,
}

pub async fn logs(global: &Global, args: Logs) -> anyhow::Result<()> {
    let run = Handle::open(global, &args.run).await?;
    let mut printer = Printer { run, follow: args.follow, number: args.attempt, gathered: global.json.then(Vec::new) };
    let (mut own, mut batches) = (Cursor::default(), std::collections::HashMap::<u32, Cursor>::new());
    let state = loop {
        let piece = printer.advance(&args.unit, &mut own).await?;
        for &item in &piece.items {
            let cursor = batches.entry(item).or_default();
            if !cursor.has_ended {
                printer.advance(&TaskName { item: Some(item), ..args.unit.clone() }, cursor).await?;
            }
        }
        if piece.r#final || !args.follow {
            if piece.more_items {
                note(format_args!("Only some batches are shown; {}[7] names the one with item 7.", args.unit.unit));
            } else if piece.attempt == 0 && piece.items.is_empty() && piece.blob.is_none() {
                note(format_args!("{} is {}, and has no log.", args.unit.unit, piece.state));
            }
            break piece.state;
        }
        tokio::time::sleep(REDIAL).await;
        if printer.run.lab.is_hosted() {
            // The store of a stopped run, which may since have been resumed.
            printer.run.reopen().await?;
        }
    };
    Ok(printer.gathered.map_or(Ok(()), |pieces| {
        show::print_json(&serde_json::json!({"unit": args.unit.unit, "state": state, "log": pieces}))
    })?)
}

impl Printer {
    async fn advance(&mut self, task: &TaskName, cursor: &mut Cursor) -> anyhow::Result<v1::LogPiece> {
        let request = v1::LogRequest {
            one_item: false,
            task: Some(self.run.task(task)),
            attempt: cursor.attempt,
            offset: cursor.offset,
            number: self.number,
        };
        let (piece, whole) = loop {
            match self.run.ask(async |run| read(run, request.clone()).await).await {
                Err(error) if is_unreachable(&error) && self.follow && cursor.attempt != 0 => {
                    tokio::time::sleep(REDIAL).await
                }
                piece => break piece?,
            }
        };
        if piece.attempt != cursor.attempt {
            if cursor.attempt != 0 {
                note("[fanwave: a new attempt]");
            }
            *cursor = Cursor { attempt: piece.attempt, ..Cursor::default() };
        }
        match whole {
            Some(_) if cursor.has_ended => {}
            Some(log) => self.print(task, unseen(&log, cursor.offset))?,
            None => self.print(task, &piece.data)?,
        }
        (cursor.offset, cursor.has_ended) = (piece.offset.max(cursor.offset), piece.blob.is_some());
        Ok(piece)
    }

    fn print(&mut self, task: &TaskName, bytes: &[u8]) -> io::Result<()> {
        let mut out = io::stdout().lock();
        match &mut self.gathered {
            _ if bytes.is_empty() => {}
            Some(pieces) => pieces.push(serde_json::json!({"item": task.item, "text": String::from_utf8_lossy(bytes)})),
            None if out.is_terminal() && !self.follow => writeln!(out, "{}", plain(&terminal::as_shown(bytes)))?,
            // A carriage return only redraws its own line, and progress meters rely on it.
            None if out.is_terminal() => {
                out.write_all(
                    String::from_utf8_lossy(bytes).split('\r').map(plain).collect::<Vec<_>>().join("\r").as_bytes(),
                )?;
            }
            None => out.write_all(bytes)?,
        }
        out.flush()
    }
}

async fn read(run: &Handle, request: v1::LogRequest) -> anyhow::Result<(v1::LogPiece, Option<Vec<u8>>)> {
    let piece = run.client().read_log(request).await?.into_inner();
    let Some(log) = piece.blob.as_deref().map(digest::decode).transpose()? else { return Ok((piece, None)) };
    let whole = run.with_blobs(move |blobs| Ok(blobs.bytes(log)?)).await;
    Ok((piece, Some(whole.context("the log cannot be read; a local_only unit's stays with its submitter")?)))
}

/// The part of a finished log that a follower has not seen, having read `offset` bytes of it live.
fn unseen(log: &[u8], offset: u64) -> &[u8] {
    let (gap, left_out) = fanwave_worker::gap_in_log(log).unwrap_or((log.len()..log.len(), 0));
    let tail_offset = gap.start as u64 + left_out;
    let start = match offset.checked_sub(tail_offset) {
        Some(into_tail) => gap.end + into_tail as usize,
        None => gap.start.min(offset as usize),
    };
    log.get(start..).unwrap_or_default()
}
