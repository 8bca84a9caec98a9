//! Choosing which attempt to stop when memory runs short.

use fanwave_proto::v1;

use crate::attempt::Control;
use crate::system::Processes;

/// An attempt is not blamed for less than this beyond its booking.
const SLACK: u64 = 16 << 20;

/// A running attempt, as the meter sees it.
pub struct Tenant {
    pub attempt: u64,
    pub booked: v1::Booking,
    pub used_bytes: u64,
}

impl Tenant {
    /// Also adds the figure to the attempt's peak.
    pub fn measure(head: &v1::Attempt, control: &Control, processes: Option<&Processes>) -> Self {
        let used_bytes =
            processes.zip(control.supervisor()).map_or(0, |(processes, root)| processes.memory_bytes(root));
        control.note_memory(used_bytes);
        Self { attempt: head.id, booked: head.booking.clone().unwrap_or_default(), used_bytes }
    }
}

/// The attempt that is furthest over its `ram_gb`, if any is over.
pub fn furthest_over(tenants: &[Tenant]) -> Option<&Tenant> {
    let excess =
        |tenant: &Tenant| tenant.used_bytes.saturating_sub(tenant.booked.resources.unwrap_or_default().ram_bytes);
    tenants.iter().filter(|tenant| excess(tenant) > SLACK).max_by_key(|tenant| excess(tenant))
}
