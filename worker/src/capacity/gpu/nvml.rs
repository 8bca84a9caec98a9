//! Asking NVML for the devices. A query that fails loses only what it would have told.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use super::device::{Device, GpuKind, Memory};

const LOAD_AGAIN: Duration = Duration::from_secs(10);

/// What one look at the machine finds.
#[derive(Clone, Default)]
pub struct Survey {
    pub devices: Vec<Device>,
    pub faults: Vec<Fault>,
}

#[derive(Clone)]
pub struct Fault {
    /// Absent if it is not one card's.
    pub card: Option<u32>,
    pub message: String,
    /// A card or a slice is left out because of it.
    pub loses_device: bool,
}

/// A card's number, and a slice's on it.
type Position = (u32, Option<u32>);

#[derive(Default)]
pub struct Probe {
    library: Option<Nvml>,
    /// When the library last failed as a whole, and what was found then.
    failed: Option<(Instant, Survey)>,
    card_count: u32,
    /// The last answers, which stand in for those that fail.
    known: HashMap<Position, Device>,
}

impl Probe {
    pub fn survey(&mut self, ram_bytes: u64) -> Survey {
        if let Some((_, survey)) = self.failed.as_ref().filter(|(at, _)| at.elapsed() < LOAD_AGAIN) {
            return survey.clone();
        }
        let mut reading = Reading { survey: Survey::default(), known: &mut self.known, ram_bytes };
        match self.library.take().map_or_else(Nvml::init, Ok) {
            Ok(library) => {
                match library.device_count() {
                    Ok(count) => self.card_count = count,
                    Err(error) => reading.note_general(format!("NVML cannot count the cards: {error}")),
                }
                reading.read_cards(&library, self.card_count);
                // Loading it again could fail because of one bad card, so it is kept while any card answers.
                if !reading.survey.devices.is_empty() || reading.survey.faults.is_empty() {
                    self.library = Some(library);
                }
            }
            Err(NvmlError::LibloadingError(_)) if !crate::system::has_nvidia_card() => {}
            Err(NvmlError::LibloadingError(_)) => reading.note_general("no NVIDIA driver".into()),
            Err(error) => reading.note_general(format!("NVML: {error}")),
        }
        self.failed = self.library.is_none().then(|| (Instant::now(), reading.survey.clone()));
        reading.survey
    }
}

struct Reading<'a> {
    survey: Survey,
    known: &'a mut HashMap<Position, Device>,
    ram_bytes: u64,
}

impl Reading<'_> {
    fn read_cards(&mut self, library: &Nvml, count: u32) {
        let mut card = 0;
        for index in 0..count {
            match library.device_by_index(index) {
                // A container or a batch system hides the cards that are not ours, and CUDA does not count them.
                Err(NvmlError::NoPermission) => continue,
                Err(error) => self.note_loss((card, None), &error),
                Ok(handle) => self.read_card(card, &handle),
            }
            card += 1;
        }
    }

    fn read_card(&mut self, card: u32, handle: &nvml_wrapper::Device<'_>) {
        let is_sliced = match handle.mig_mode() {
            Ok(mode) => mode.current == 1,
            Err(NvmlError::NotSupported) => false,
            Err(_) => self.known.contains_key(&(card, Some(0))) || handle.mig_device_by_index(0).is_ok(),
        };
        if !is_sliced {
            return self.add((card, None), handle);
        }
        let most = match handle.mig_device_count() {
            Ok(most) => most,
            Err(error) => return self.note_loss((card, None), &error),
        };
        let mut has_slices = false;
        for slice in 0..most {
            match handle.mig_device_by_index(slice) {
                Err(NvmlError::NotFound | NvmlError::NoPermission) => continue,
                Err(error) => self.note_loss((card, Some(slice)), &error),
                Ok(handle) => self.add((card, Some(slice)), &handle),
            }
            has_slices = true;
        }
        if !has_slices {
            self.note((card, None), "is left out: it is in MIG mode and has no slices", true);
        }
    }

    fn add(&mut self, position: Position, handle: &nvml_wrapper::Device<'_>) {
        match self.read_device(position, handle) {
            Ok(device) => {
                self.known.insert(position, device.clone());
                self.survey.devices.push(device);
            }
            Err(error) => self.note_loss(position, &error),
        }
    }

    fn read_device(&mut self, position: Position, handle: &nvml_wrapper::Device<'_>) -> Result<Device, NvmlError> {
        let (card, slice) = position;
        let before = self.known.get(&position).cloned();
        let uuid = match (handle.uuid(), &before) {
            (Ok(uuid), _) => uuid,
            (Err(error), Some(before)) if !is_fatal(&error) => before.uuid.clone(),
            (Err(error), _) => return Err(error),
        };
        let mut device = before.filter(|before| before.uuid == uuid).unwrap_or_else(|| Device {
            uuid,
            name: "NVIDIA GPU".into(),
            kind: if slice.is_some() { GpuKind::Slice } else { GpuKind::Card },
            card,
            pci_address: None,
            memory: Memory::default(),
        });
        match handle.name() {
            Ok(name) => device.name = name,
            Err(error) => self.note_gap(position, "name", error)?,
        }
        match handle.memory_info() {
            Ok(memory) => device.memory = Memory::reported(&device.name, memory.total, memory.reserved, memory.free),
            Err(NvmlError::NotSupported) if slice.is_none() => {
                device.kind = GpuKind::Integrated;
                device.memory = Memory::unused(self.ram_bytes);
            }
            Err(error) => self.note_gap(position, "memory", error)?,
        }
        // Only renderers need the address, and they cannot use a slice.
        if slice.is_none()
            && device.pci_address.is_none()
            && let Ok(pci) = handle.pci_info()
        {
            device.pci_address = Some(format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device));
        }
        Ok(device)
    }

    /// Returns the error if the device cannot be used after it.
    fn note_gap(&mut self, position: Position, what: &str, error: NvmlError) -> Result<(), NvmlError> {
        if is_fatal(&error) {
            return Err(error);
        }
        self.note(position, &format!("does not tell its {what}: {error}"), false);
        Ok(())
    }

    fn note_loss(&mut self, position: Position, error: &NvmlError) {
        self.note(position, &format!("is left out: {error}"), true);
    }

    fn note(&mut self, (card, slice): Position, what: &str, loses_device: bool) {
        let message = match slice {
            Some(slice) => format!("slice {slice} of GPU {card} {what}"),
            None => format!("GPU {card} {what}"),
        };
        self.survey.faults.push(Fault { card: Some(card), message, loses_device });
    }

    fn note_general(&mut self, message: String) {
        self.survey.faults.push(Fault { card: None, message, loses_device: false });
    }
}

fn is_fatal(error: &NvmlError) -> bool {
    use NvmlError::*;
    matches!(error, GpuLost | ResetRequired | InsufficientPower | IrqIssue | DriverNotLoaded | Uninitialized)
}
