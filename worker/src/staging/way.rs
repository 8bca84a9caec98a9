//! The ways to give an attempt files of its own without copying them each time, and which one this machine has.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::Context;

use crate::process::{Launcher, Overlay, PlainLauncher};
use crate::system::remove_tree;

const VARIABLE: &str = "FANWAVE_STAGING";

/// What the worker's owner asks for.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Preference {
    /// The cheapest way for each input.
    Auto,
    /// For every input, if overlays can be mounted.
    Overlay,
    /// For every input, with reflinks if the file system has them.
    Copy,
}

impl Preference {
    pub fn of_this_process() -> anyhow::Result<Self> {
        let given = std::env::var(VARIABLE).ok().filter(|given| !given.is_empty());
        let parsed = given.map_or(Some(Self::Auto), |given| given.parse().ok());
        parsed.with_context(|| format!("{VARIABLE} must be auto, overlay or copy"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Way {
    #[strum(to_string = "an overlay")]
    Overlay,
    #[strum(to_string = "reflinks")]
    Reflink,
    #[strum(to_string = "an overlay in a user namespace")]
    UserOverlay,
    #[strum(to_string = "private copies, which later attempts take over")]
    Copy,
}

impl Way {
    /// Tries each way in a new folder at `scratch`. A user namespace comes after reflinks, as a command can tell that it is in one.
    pub fn find(preference: Preference, scratch: &Path) -> Self {
        let works = |way: &Self| match (way, preference) {
            (Self::Overlay | Self::UserOverlay, Preference::Copy) | (Self::Reflink, Preference::Overlay) => false,
            (Self::Reflink, _) => try_reflink(scratch).is_ok(),
            (way, _) => try_overlay(&scratch.join(format!("{way:?}")), *way == Self::UserOverlay).is_ok(),
        };
        let way = [Self::Overlay, Self::Reflink, Self::UserOverlay].into_iter().find(works);
        remove_tree(scratch).ok();
        way.unwrap_or(Self::Copy)
    }
}

fn try_reflink(scratch: &Path) -> io::Result<()> {
    fs::create_dir_all(scratch).and_then(|()| fs::write(scratch.join("original"), "bytes"))?;
    crate::system::reflink(&File::open(scratch.join("original"))?, &File::create(scratch.join("clone"))?)
}

/// Some file systems take the mount, and then refuse writes or fall back to read-only.
fn try_overlay(scratch: &Path, in_user_namespace: bool) -> io::Result<()> {
    let layer = scratch.join("layer");
    let folder = scratch.join("folder");
    [&layer.join("inner"), &folder].into_iter().try_for_each(fs::create_dir_all)?;
    fs::write(layer.join("inner/file"), "bytes")?;
    let mut launcher = Box::new(PlainLauncher::new([].into(), None));
    let overlay =
        Overlay { layers: vec![layer], folder: folder.clone(), scratch: scratch.join("scratch"), in_user_namespace };
    let tried = launcher.mount(overlay, &folder.join("inner"));
    let tried = tried.and_then(|inner| fs::remove_dir_all(&inner).and_then(|()| fs::create_dir(&inner)));
    launcher.close();
    tried
}
