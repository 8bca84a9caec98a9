//! The variables that lead a unit's programs to the GPUs that it has booked.

use std::sync::Arc;

use super::egl::EglIndexes;

/// Each takes a position in EGL's list of devices: pyrender's, MuJoCo's, PyBullet's and VTK's.
const EGL_INDEX: [&str; 4] =
    ["EGL_DEVICE_ID", "MUJOCO_EGL_DEVICE_ID", "EGL_VISIBLE_DEVICES", "VTK_DEFAULT_EGL_DEVICE_INDEX"];

/// A booked device, by each of the names that programs know it by.
#[derive(Clone, Default)]
pub struct BookedGpu {
    /// Its entry in `CUDA_VISIBLE_DEVICES`.
    cuda_name: String,
    uuid: Option<String>,
    pci_address: Option<String>,
    /// Present where the machine has other cards that a renderer could take in its place.
    egl: Option<Arc<EglIndexes>>,
}

impl BookedGpu {
    /// One of which only the number is known.
    pub fn numbered(card: u32) -> Self {
        Self { cuda_name: card.to_string(), ..Self::default() }
    }

    /// What NVIDIA's container toolkit knows it by. A card that was only declared may be none of NVIDIA's.
    pub fn nvidia_name(&self) -> Option<&str> {
        let is_there = || std::path::Path::new("/dev/nvidiactl").exists();
        self.uuid.as_deref().or_else(|| is_there().then_some(&self.cuda_name))
    }

    /// As a container sees it that has only the booked devices.
    pub fn alone_at(&self, position: u32) -> Self {
        Self { cuda_name: position.to_string(), egl: None, ..self.clone() }
    }

    pub(super) fn measured(
        cuda_name: String,
        uuid: String,
        pci_address: Option<String>,
        egl: Option<Arc<EglIndexes>>,
    ) -> Self {
        Self { cuda_name, uuid: Some(uuid), pci_address, egl }
    }
}

/// The variables of a process that has these devices. The first call for a card may start a process to ask EGL.
pub fn gpu_variables<'a>(booked: impl IntoIterator<Item = &'a BookedGpu>) -> Vec<(&'static str, String)> {
    let mut gpus: Vec<&BookedGpu> = Vec::new();
    for gpu in booked {
        if gpus.iter().all(|listed| listed.cuda_name != gpu.cuda_name) {
            gpus.push(gpu);
        }
    }
    let list = |name: fn(&BookedGpu) -> Option<&str>| {
        let names: Option<Vec<&str>> = gpus.iter().map(|gpu| name(gpu)).collect();
        names.unwrap_or_default().join(",")
    };
    let mask = list(|gpu| Some(&gpu.cuda_name));
    let cuda = [("CUDA_VISIBLE_DEVICES", mask.clone()), ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned())];
    let mut variables = vec![
        ("FANWAVE_GPUS", mask),
        ("FANWAVE_GPU_UUIDS", list(|gpu| gpu.uuid.as_deref())),
        ("FANWAVE_GPU_PCI", list(|gpu| gpu.pci_address.as_deref())),
    ];
    if let Some(BookedGpu { pci_address: Some(address), egl: Some(egl), .. }) = gpus.first() {
        // Mesa's device-select layer reads these two, and orders the Vulkan devices of every driver by them.
        variables.push(("DRI_PRIME", format!("pci-{}", address.replace([':', '.'], "_"))));
        if gpus.len() == 1 {
            variables.push(("MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE", "1".into()));
        }
        if let Some(index) = egl.index_of(address, &cuda) {
            variables.extend(EGL_INDEX.map(|name| (name, index.to_string())));
        }
    }
    variables.extend(cuda);
    variables
}
