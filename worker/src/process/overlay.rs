//! An overlay that lays cached inputs under an attempt's own files. Its supervisor mounts it, in a
//! mount namespace that ends with that process.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use serde::{Deserialize, Serialize};

use super::folders::Folders;

#[derive(Serialize, Deserialize)]
pub struct Overlay {
    /// Topmost first. They are only read.
    pub layers: Vec<PathBuf>,
    /// It is mounted here, and all that is written goes to the folder that it covers.
    pub folder: PathBuf,
    /// A path beside `folder`, for the kernel's own use.
    pub scratch: PathBuf,
    pub in_user_namespace: bool,
}

impl Overlay {
    pub fn over<'a>(folders: &Folders, layers: impl Iterator<Item = &'a Path>, in_user_namespace: bool) -> Self {
        let (folder, within_layer) = folders.mount_point();
        let layers = layers.map(|layer| layer.join(within_layer)).collect();
        Self { layers, folder: folder.into(), scratch: folders.aside("overlay"), in_user_namespace }
    }

    /// Call once, in a process that has one thread.
    pub(super) fn enter_namespace(&self) -> io::Result<()> {
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        if self.in_user_namespace {
            unshare(CloneFlags::CLONE_NEWUSER)?;
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
            fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        }
        unshare(CloneFlags::CLONE_NEWNS)?;
        // The machine's new mounts still arrive, and ours do not leave.
        Ok(mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    }

    pub(super) fn mount(&self) -> io::Result<()> {
        fs::create_dir_all(&self.scratch)?;
        // Descriptors have short names, with no comma or colon.
        let folders = [&self.folder, &self.scratch].into_iter().chain(&self.layers);
        let opened = folders.map(File::open).collect::<io::Result<Vec<_>>>()?;
        let names: Vec<String> = opened.iter().map(|folder| format!("/proc/self/fd/{}", folder.as_raw_fd())).collect();
        // With `redirect_dir`, which only root may have, a folder of a layer can be renamed. With
        // `volatile`, unmounting does not sync the whole disk.
        let renames = if self.in_user_namespace { "userxattr" } else { "redirect_dir=on" };
        let options = format!(
            "upperdir={},workdir={},lowerdir={},{renames},index=off,metacopy=off,volatile",
            names[0],
            names[1],
            names[2..].join(":")
        );
        Ok(mount("overlay", &self.folder, "overlay", MountFlags::empty(), CString::new(options)?.as_c_str())?)
    }
}
