//! Choosing which attempt to stop when memory runs short.

use rustix::process::Pid;

use crate::control::Control;
use crate::system::Processes;
use crate::task::{Booking, GpuBooking};
use crate::wire::Header;

/// An attempt is not blamed for less than this beyond its booking.
const SLACK: u64 = 16 << 20;

/// What a running attempt has booked, and how much memory it uses.
pub struct Usage {
    attempt: u64,
    booking: Booking,
    used_bytes: u64,
}

impl Usage {
    /// Also adds the figure to the attempt's peak.
    pub fn measure(header: &Header, control: &Control, processes: Option<&Processes>) -> Self {
        let used_bytes =
            processes.zip(control.root_process()).map_or(0, |(processes, root)| processes.memory_bytes(root));
        control.record_memory(used_bytes);
        Self { attempt: header.attempt(), booking: header.booking(), used_bytes }
    }

    /// For a warm process between its tasks.
    pub fn of_idle(process: u64, booking: Booking, root: Option<Pid>, processes: Option<&Processes>) -> Self {
        let used_bytes = processes.zip(root).map_or(0, |(processes, root)| processes.memory_bytes(root));
        Self { attempt: process, booking, used_bytes }
    }

    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    pub(super) fn gpus(&self) -> &[GpuBooking] {
        &self.booking.gpus
    }

    pub(super) fn bytes_within_booking(&self) -> u64 {
        self.used_bytes.min(self.booking.resources.ram_bytes)
    }

    fn bytes_over_booking(&self) -> u64 {
        self.used_bytes - self.bytes_within_booking()
    }
}

/// The attempt that is furthest over its `ram_gb`, if any is over.
pub fn furthest_over(attempts: &[Usage]) -> Option<&Usage> {
    attempts.iter().filter(|usage| usage.bytes_over_booking() > SLACK).max_by_key(|usage| usage.bytes_over_booking())
}
