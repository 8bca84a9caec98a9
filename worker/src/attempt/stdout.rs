//! Where `run`'s standard output goes, besides the log.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use fanwave_blobs::{Artifact, Digest, Parcel, Stamps, at, capture};
use fanwave_proto::v1;

use crate::process::Folders;

pub(super) enum Stdout {
    Logged,
    Small(Vec<u8>, PathBuf),
    Large(File, PathBuf),
    Failed(io::Error),
}

impl Stdout {
    pub fn of(spec: &v1::Assignment, folders: &Folders) -> Self {
        if spec.keeps_stdout { Self::Small(Vec::new(), folders.aside("stdout")) } else { Self::Logged }
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Logged | Self::Failed(_) => {}
            Self::Small(held, _) if (held.len() + bytes.len()) as u64 <= Digest::SMALL_BYTES => held.extend(bytes),
            Self::Small(held, path) => {
                let mut file = File::create(&path)?;
                file.write_all(&[held, bytes].concat())?;
                *self = Self::Large(file, std::mem::take(path));
            }
            Self::Large(file, _) => file.write_all(bytes)?,
        }
        Ok(())
    }

    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Small(bytes, _) => fs::write(path, bytes),
            Self::Large(_, file) => fs::copy(file, path).map(drop),
            Self::Logged | Self::Failed(_) => Ok(()),
        }
        .map_err(at(path))
    }

    /// Absent if it is only logged.
    pub fn capture(&self, parcel: &mut Parcel) -> io::Result<Option<Artifact>> {
        Ok(match self {
            Self::Small(bytes, _) => Some(Artifact::bytes(parcel.add(bytes.clone()))),
            Self::Large(_, file) => Some(Artifact::new(capture(file, parcel)?.content(), Stamps::None)),
            Self::Logged | Self::Failed(_) => None,
        })
    }
}
