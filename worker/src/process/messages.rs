//! What passes between the worker and a supervisor.

use std::io::{self, Read, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::launcher::{Exit, Launch};
use super::overlay::Overlay;

/// The argument with which the program is started as a supervisor.
pub const SUPERVISE: &str = "supervise";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Run(Launch),
    /// Stop every process, with this many milliseconds between SIGTERM and SIGKILL.
    Stop(u64),
    /// Stop what earlier commands left running.
    Sweep,
    Mount(Overlay),
}

/// The first message to a supervisor.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// The soft limit on open files for its commands.
    pub file_limit: Option<u64>,
    /// Its workspace's link in `/tmp`. It removes that when it ends, which a killed worker could not.
    pub link: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub exit: Exit,
    /// Some process that the command left still had the standard output open.
    pub stdout_abandoned: bool,
}

pub fn send(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    postcard::to_extend(message, &mut frame).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_le_bytes(length) as usize];
    from.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}
