//! Finding a card in EGL's list of devices, whose order is neither NVML's nor CUDA's.
//!
//! The list is read by another process. A driver may shorten it by `CUDA_VISIBLE_DEVICES`, so it has
//! to be read with the unit's variables, and a graphics driver that crashes must not end the worker.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use glutin::api::egl::device::Device;

/// The first argument that makes the program call [`list_egl_devices`].
pub const LIST_EGL_DEVICES: &str = "__list-egl-devices";

const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(10);

/// Prints a line for each of EGL's devices, with its PCI address if it is one of NVIDIA's driver.
pub fn list_egl_devices() {
    for device in Device::query_devices().into_iter().flatten() {
        // Mesa lists NVIDIA's cards too, and cannot render on them.
        let node = device.drm_device_node_path().filter(|_| device.extensions().contains("EGL_NV_device_cuda"));
        println!("{}", node.and_then(pci_address).unwrap_or_default());
    }
}

/// `/dev/dri/by-path` has a link to each node, with a name such as `pci-0000:65:00.0-card`.
fn pci_address(node: &Path) -> Option<String> {
    let node = node.canonicalize().ok()?;
    let mut links = node.with_file_name("by-path").read_dir().ok()?.flatten();
    let link = links.find(|link| link.path().canonicalize().is_ok_and(|target| target == node))?;
    let name = link.file_name().into_string().ok()?;
    Some(name.rsplit_once("pci-")?.1.rsplit_once('-')?.0.to_owned())
}

type Variables = [(&'static str, String); 2];

/// The list, as it has been read under each set of CUDA's variables.
#[derive(Default)]
pub struct EglIndexes(Mutex<HashMap<Variables, String>>);

impl EglIndexes {
    pub fn index_of(&self, pci_address: &str, cuda: &Variables) -> Option<usize> {
        let mut lists = self.0.lock().expect("no holder panics");
        let list = lists.entry(cuda.clone()).or_insert_with(|| {
            let list = read_list(cuda);
            list.inspect_err(|error| tracing::warn!("EGL's devices cannot be listed: {error}")).unwrap_or_default()
        });
        list.lines().position(|line| line == pci_address)
    }
}

fn read_list(cuda: &Variables) -> io::Result<String> {
    let mut command = Command::new(crate::system::own_program());
    command.arg(LIST_EGL_DEVICES).envs(cuda.clone());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > ANSWERS_WITHIN {
            child.kill()?;
            // A process that is stuck in a driver may take any time to end.
            std::thread::spawn(move || child.wait());
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(LOOK_AGAIN);
    }
    let mut list = String::new();
    child.stdout.take().expect("it is piped").read_to_string(&mut list)?;
    Ok(list)
}
