//! What identifies an attempt to the coordinator.

use fanwave_proto::v1;

use crate::task::{Booking, GpuBooking};

/// It is kept as it came, since a claim must hand it back unchanged.
#[derive(Clone)]
pub struct Header(v1::Attempt);

impl Header {
    pub fn new(message: v1::Attempt) -> Self {
        Self(message)
    }

    pub fn message(&self) -> &v1::Attempt {
        &self.0
    }

    pub fn attempt(&self) -> u64 {
        self.0.id
    }

    /// It cannot move to another worker, so the end of the worker's hours does not stop it.
    pub fn starts_once(&self) -> bool {
        self.0.starts_once
    }

    pub fn warm_process(&self) -> Option<u64> {
        self.0.booking.as_ref()?.process
    }

    pub fn booking(&self) -> Booking {
        let Some(booking) = &self.0.booking else { return Booking::default() };
        let gpus = booking.gpus.iter().map(|gpu| GpuBooking { id: gpu.id.clone(), share_bytes: gpu.share_bytes });
        Booking {
            resources: booking.resources.unwrap_or_default().into(),
            gpus: gpus.collect(),
            runner: booking.runner.clone(),
            process: booking.process,
        }
    }
}
