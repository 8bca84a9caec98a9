//! Choosing which attempt to stop when memory runs short.

use fanwave_proto::v1;

/// An attempt is not blamed for less than this beyond its booking.
const SLACK: u64 = 16 << 20;

/// A running attempt, as the meter sees it.
pub struct Tenant {
    pub attempt: u64,
    pub booked: v1::Booking,
    pub used_bytes: u64,
}

/// The attempt that is furthest over its `ram_gb`, if any is over.
pub fn furthest_over(tenants: &[Tenant]) -> Option<&Tenant> {
    let excess =
        |tenant: &Tenant| tenant.used_bytes.saturating_sub(tenant.booked.resources.unwrap_or_default().ram_bytes);
    tenants.iter().filter(|tenant| excess(tenant) > SLACK).max_by_key(|tenant| excess(tenant))
}
