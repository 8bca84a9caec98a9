//! Between wire messages and the types that carry meaning.

use bytes::Bytes;
use fanwave_blobs::{Artifact, Content, Digest, Stamp, Stamps};
use fanwave_plan::{Budget, Price, Resources, Runner, Spend};

use crate::v1;
use crate::v1::artifact::{Kind, Stamps as WireStamps};

/// A message that breaks the contract.
#[derive(Debug, thiserror::Error)]
#[error("a message has a malformed {0}")]
pub struct Malformed(pub &'static str);

impl From<Malformed> for tonic::Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

impl From<Malformed> for std::io::Error {
    fn from(malformed: Malformed) -> Self {
        Self::new(std::io::ErrorKind::InvalidData, malformed)
    }
}

/// Digests on the wire, where no bytes at all stand for the empty blob.
pub mod digest {
    use super::*;

    pub fn encode(digest: Digest) -> Bytes {
        if digest.size == 0 { Bytes::new() } else { Bytes::copy_from_slice(&digest.to_bytes()) }
    }

    pub fn decode(bytes: &[u8]) -> Result<Digest, Malformed> {
        if bytes.is_empty() { Ok(Digest::empty()) } else { Digest::from_bytes(bytes).ok_or(Malformed("digest")) }
    }

    pub fn encode_all(digests: &[Digest]) -> Vec<Bytes> {
        digests.iter().copied().map(encode).collect()
    }

    pub fn decode_all(digests: &[Bytes]) -> Result<Vec<Digest>, Malformed> {
        digests.iter().map(|bytes| decode(bytes)).collect()
    }
}

impl From<Artifact> for v1::Artifact {
    fn from(artifact: Artifact) -> Self {
        let kind = match artifact.content() {
            Content::File(_) => Kind::File,
            Content::Executable(_) => Kind::Executable,
            Content::Folder(_) => Kind::Folder,
            Content::Link(_) => Kind::Link,
        };
        let stamps = match artifact.stamps() {
            Stamps::None => None,
            Stamps::OfFile(stamp) => {
                Some(WireStamps::Stamp(v1::Stamp { modified_nanos: stamp.modified_nanos(), mode: stamp.mode() }))
            }
            Stamps::OfFolder(list) => Some(WireStamps::ListedIn(digest::encode(list))),
        };
        Self { kind: kind.into(), digest: digest::encode(artifact.digest()), stamps }
    }
}

impl v1::Artifact {
    pub fn read(&self) -> Result<Artifact, Malformed> {
        let digest = digest::decode(&self.digest)?;
        let content = match self.kind() {
            Kind::File => Content::File(digest),
            Kind::Executable => Content::Executable(digest),
            Kind::Folder => Content::Folder(digest),
            Kind::Link => Content::Link(digest),
        };
        let stamps = match &self.stamps {
            None => Stamps::None,
            Some(WireStamps::Stamp(stamp)) => Stamps::OfFile(Stamp::new(stamp.modified_nanos, stamp.mode)),
            Some(WireStamps::ListedIn(list)) => Stamps::OfFolder(digest::decode(list)?),
        };
        Ok(Artifact::new(content, stamps))
    }

    pub fn read_all(artifacts: &[Self]) -> Result<Vec<Artifact>, Malformed> {
        artifacts.iter().map(Self::read).collect()
    }
}

impl v1::InputFile {
    pub fn content(&self) -> Result<Artifact, Malformed> {
        self.artifact.as_ref().ok_or(Malformed("input"))?.read()
    }
}

impl v1::Output {
    pub fn content(&self) -> Result<Artifact, Malformed> {
        self.artifact.as_ref().ok_or(Malformed("output"))?.read()
    }
}

/// Converts both ways between a type and the message that has its name and its fields.
macro_rules! mirror {
    ($name:ident { $($field:ident),* }) => {
        impl From<$name> for v1::$name {
            fn from($name { $($field),* }: $name) -> Self {
                Self { $($field),* }
            }
        }

        impl From<v1::$name> for $name {
            fn from(v1::$name { $($field),* }: v1::$name) -> Self {
                Self { $($field),* }
            }
        }
    };
}

mirror!(Resources { millicores, ram_bytes, disk_bytes });
mirror!(Price { input, output, call });
mirror!(Budget { calls, tokens, nanodollars, wait_micros });
mirror!(Spend { calls, input_tokens, output_tokens, nanodollars, tokens_unknown, cost_unknown });

impl From<&Runner> for v1::Runner {
    fn from(runner: &Runner) -> Self {
        Self {
            name: runner.name.to_string(),
            kind: runner.kind.to_string(),
            model: runner.model.clone(),
            types: runner.types.iter().map(ToString::to_string).collect(),
            capabilities: runner.capabilities.clone(),
            family: runner.family.to_string(),
            speed: runner.speed.to_string(),
            context_tokens: runner.context_tokens,
            price: runner.price.map(Into::into),
            parallel: runner.parallel,
            local: runner.local,
            judge: runner.judge,
            caps_cost: runner.caps_cost,
            limits_tools: runner.limits_tools,
        }
    }
}

impl v1::Runner {
    /// `None` for a kind or a speed that only a later version knows.
    pub fn read(&self) -> Option<Runner> {
        Some(Runner {
            name: self.name.as_str().into(),
            kind: self.kind.parse().ok()?,
            model: self.model.clone(),
            types: self.types.iter().filter_map(|word| word.parse().ok()).collect(),
            capabilities: self.capabilities.clone(),
            family: self.family.as_str().into(),
            speed: self.speed.parse().ok()?,
            context_tokens: self.context_tokens,
            price: self.price.map(Into::into),
            parallel: self.parallel,
            local: self.local,
            judge: self.judge,
            caps_cost: self.caps_cost,
            limits_tools: self.limits_tools,
        })
    }
}

impl From<Spend> for v1::Usage {
    fn from(spend: Spend) -> Self {
        Self {
            calls: spend.calls,
            input_tokens: (!spend.tokens_unknown).then_some(spend.input_tokens),
            output_tokens: (!spend.tokens_unknown).then_some(spend.output_tokens),
            cost_usd: (!spend.cost_unknown).then_some(Spend::dollars(spend.nanodollars)),
            charged: Some(spend.into()),
        }
    }
}

impl v1::Counts {
    pub fn total(&self) -> u32 {
        self.blocked + self.pending + self.in_progress + self.completed + self.failed + self.cancelled
    }
}
