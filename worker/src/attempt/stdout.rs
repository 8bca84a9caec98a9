//! The standard output of a unit's `run`, if that is one of its results.

use std::io::{self, Write};
use std::path::Path;

use fanwave_blobs::{Digest, Parcel};

use super::spool::Spool;
use crate::process::Folders;
use crate::task::Procedure;

/// By default it keeps nothing, and the output is only in the log.
#[derive(Default)]
pub struct Stdout(Option<Spool>);

impl Stdout {
    pub fn of(procedure: &Procedure, folders: &Folders) -> Self {
        Self(procedure.keeps_stdout.then(|| Spool::new(folders.aside("stdout"))))
    }

    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.as_mut().map_or(Ok(()), |spool| spool.write_all(bytes))
    }

    pub fn copy_to(&self, path: &Path) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |spool| spool.copy_to(path))
    }

    pub fn add_to(&self, parcel: &mut Parcel) -> io::Result<Option<Digest>> {
        self.0.as_ref().map(|spool| spool.add_to(parcel)).transpose()
    }
}
