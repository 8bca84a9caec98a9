//! What an input or output is. Its content and its stamps are kept apart, so that a file that has
//! only been touched is still the same file.

use serde::{Deserialize, Serialize};

use crate::{Digest, Stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    File(Digest),
    Executable(Digest),
    /// The digest of a [`Manifest`].
    Folder(Digest),
    /// The digest of a link's target.
    Link(Digest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stamps {
    /// Its files are as new as the moment when they are written.
    None,
    OfFile(Stamp),
    /// The digest of a list: the folder's own stamp, then one for each entry of its manifest.
    OfFolder(Digest),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub struct Artifact {
    content: Content,
    stamps: Stamps,
}

impl Content {
    pub fn file(digest: Digest, executable: bool) -> Self {
        if executable { Self::Executable(digest) } else { Self::File(digest) }
    }

    pub fn digest(self) -> Digest {
        match self {
            Self::File(digest) | Self::Executable(digest) | Self::Folder(digest) | Self::Link(digest) => digest,
        }
    }
}

impl Artifact {
    pub fn new(content: Content, stamps: Stamps) -> Self {
        Self { content, stamps }
    }

    /// Bytes that were never a file of anyone's, such as a standard output.
    pub fn bytes(digest: Digest) -> Self {
        Self::new(Content::File(digest), Stamps::None)
    }

    pub fn content(self) -> Content {
        self.content
    }

    pub fn stamps(self) -> Stamps {
        self.stamps
    }

    pub fn digest(self) -> Digest {
        self.content.digest()
    }

    pub fn is_folder(self) -> bool {
        matches!(self.content, Content::Folder(_))
    }

    /// The blobs that it names itself. A folder's manifest names more.
    pub fn own_blobs(self) -> impl Iterator<Item = Digest> {
        let stamps = if let Stamps::OfFolder(list) = self.stamps { Some(list) } else { None };
        [self.digest()].into_iter().chain(stamps)
    }
}

/// An artifact as JSON. Store format 1 has no links and no stamps, and is otherwise the same.
#[derive(Default, Serialize, Deserialize)]
struct Stored {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    executable: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    folder: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    link: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stamp: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stamps: Option<Digest>,
}

impl From<Artifact> for Stored {
    fn from(artifact: Artifact) -> Self {
        let mut stored = Self::default();
        match artifact.content {
            Content::File(digest) => stored.file = Some(digest),
            Content::Executable(digest) => stored.executable = Some(digest),
            Content::Folder(digest) => stored.folder = Some(digest),
            Content::Link(digest) => stored.link = Some(digest),
        }
        match artifact.stamps {
            Stamps::None => {}
            Stamps::OfFile(stamp) => stored.stamp = Some(stamp),
            Stamps::OfFolder(list) => stored.stamps = Some(list),
        }
        stored
    }
}

impl TryFrom<Stored> for Artifact {
    type Error = &'static str;
    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let file = stored.file.map(Content::File).or(stored.executable.map(Content::Executable));
        let content = file.or(stored.folder.map(Content::Folder)).or(stored.link.map(Content::Link));
        let stamps = stored.stamp.map(Stamps::OfFile).or(stored.stamps.map(Stamps::OfFolder));
        Ok(Self::new(content.ok_or("an artifact has no content")?, stamps.unwrap_or(Stamps::None)))
    }
}
