//! Sending a browser one of a run's files: whole, in part, or as a thumbnail.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, bail};
use axum::body::{Body, Bytes};
use fanwave_blobs::{Digest, Form, Layered, Source, StoredFile};
use fanwave_plan::size;
use fanwave_proto::transfer::Rest;
use serde::{Deserialize, Serialize, Serializer};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::media::Thumbnail;
use crate::lab::Handle;
use crate::recent::Recent;

const CHUNKS_AHEAD: usize = 4;
const LARGEST_PICTURE: u64 = 256 << 20;
const THUMBNAILS_KEPT: usize = 2000;

/// Names a file by its content, so that its address never shows anything else.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct FileRef(StoredFile);

impl FileRef {
    pub fn new(file: StoredFile) -> Self {
        Self(file)
    }

    pub fn of_blob(content: Digest) -> Self {
        Self(StoredFile { content, executable: false, packed: None })
    }

    pub fn size(self) -> u64 {
        self.0.content.size
    }

    pub async fn bytes(self, run: &Handle) -> anyhow::Result<Vec<u8>> {
        run.with_blobs(move |blobs| Ok(self.0.bytes(blobs)?)).await
    }

    /// It is read as the browser takes it, whatever its size.
    pub fn stream(self, run: Arc<Handle>, range: Range<u64>) -> Body {
        let (sender, chunks) = mpsc::channel(CHUNKS_AHEAD);
        let remote = run.lab.blobs();
        tokio::task::spawn_blocking(move || {
            let vault = run.folder.vault();
            let (content, blobs) = (self.0.content, Layered(vec![&vault, &remote]));
            let mut window = Window { range: range.clone(), position: 0, held: None, sender };
            let sent = if self.0.packed.is_some() {
                self.0.bytes(&blobs).and_then(|bytes| window.write_all(&bytes))
            } else if range.end - range.start < content.size && !vault.has(content) {
                // A player seeks in a large file, and cannot wait for all that comes before.
                window.position = range.start;
                let rest = remote.get(&[Rest { digest: content, offset: range.start }], Form::Plain, false);
                rest.and_then(|rest| io::copy(&mut rest.take(range.end - range.start), &mut window).map(drop))
            } else {
                blobs.read(&[content], &mut |digest, from| match window.position {
                    0 => digest.copy(from, &mut window),
                    _ => Err(io::Error::other("the file arrived damaged")),
                })
            };
            window.finish(sent);
        });
        Body::from_stream(ReceiverStream::new(chunks))
    }
}

/// The content's digest in hex, and for a packed file its pack's and its position there, with `-` between.
impl Serialize for FileRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = |digest: Digest| hex::encode(digest.to_bytes());
        let packed = self.0.packed.map(|(pack, member)| format!("-{}-{member}", text(pack)));
        serializer.serialize_str(&(text(self.0.content) + &packed.unwrap_or_default()))
    }
}

impl TryFrom<String> for FileRef {
    type Error = anyhow::Error;

    fn try_from(text: String) -> anyhow::Result<Self> {
        let digest = |text: &str| Digest::from_bytes(&hex::decode(text)?).context("it names no file");
        match text.split('-').collect::<Vec<_>>()[..] {
            [content] => Ok(Self::of_blob(digest(content)?)),
            [content, pack, member] => {
                let packed = Some((digest(pack)?, member.parse()?));
                Ok(Self(StoredFile { content: digest(content)?, executable: false, packed }))
            }
            _ => bail!("it names no file"),
        }
    }
}

/// Passes on the bytes within `range`. The last of them wait until the whole has been checked, so that a
/// damaged file never arrives complete.
struct Window {
    range: Range<u64>,
    position: u64,
    held: Option<Bytes>,
    sender: mpsc::Sender<io::Result<Bytes>>,
}

impl Window {
    fn finish(self, sent: io::Result<()>) {
        self.sender.blocking_send(sent.map(|()| self.held.unwrap_or_default())).ok();
    }
}

impl Write for Window {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let within = |at: u64| at.saturating_sub(self.position).min(bytes.len() as u64) as usize;
        let wanted = &bytes[within(self.range.start)..within(self.range.end)];
        self.position += bytes.len() as u64;
        if !wanted.is_empty()
            && let Some(earlier) = self.held.replace(Bytes::copy_from_slice(wanted))
        {
            self.sender.blocking_send(Ok(earlier)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Thumbnails {
    made: Recent<Digest, Thumbnail>,
    /// Decoding takes at most half of the cores.
    decoders: Arc<Semaphore>,
}

impl Thumbnails {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self { made: Recent::new(THUMBNAILS_KEPT), decoders: Arc::new(Semaphore::new(cores.div_ceil(2))) }
    }

    pub async fn of(&self, run: &Handle, picture: FileRef) -> anyhow::Result<Thumbnail> {
        if let Some(known) = self.made.get(&picture.0.content) {
            return Ok(known);
        }
        if picture.size() > LARGEST_PICTURE {
            bail!("a picture of more than {} has no thumbnail", size(LARGEST_PICTURE));
        }
        let turn = self.decoders.clone().acquire_owned().await?;
        let bytes = picture.bytes(run).await?;
        let decode = move || {
            let _turn = turn;
            Thumbnail::of(&bytes)
        };
        let thumbnail = tokio::task::spawn_blocking(decode).await??;
        self.made.put(picture.0.content, thumbnail.clone());
        Ok(thumbnail)
    }
}
