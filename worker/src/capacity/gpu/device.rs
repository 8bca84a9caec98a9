//! One GPU as a probe finds it, and the size that it is sold as.

const GB: u64 = 1 << 30;

/// Cards with GDDR memory come in these sizes, and report a sixteenth less when ECC is on.
const USUAL_SIZES_GB: [u64; 8] = [6, 8, 12, 16, 20, 24, 32, 48];
/// The most by which a card reports less than it is sold as.
const CARD_GAP_PERCENT: u64 = 8;
/// The same for a slice. An H200's `1g.18gb` has 16 GiB.
const SLICE_GAP_PERCENT: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuKind {
    Card,
    /// A MIG slice.
    Slice,
    /// Its memory is the machine's RAM.
    Integrated,
}

/// A whole card, or a MIG slice of one.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub uuid: String,
    pub name: String,
    pub kind: GpuKind,
    /// The card's position in PCI order, among those that this process may use.
    pub card: u32,
    /// As in `0000:65:00.0`.
    pub pci_address: Option<String>,
    pub memory: Memory,
}

/// All of it is 0 where the driver does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Memory {
    /// In the terms that users know it by, and that units book it in.
    sold_bytes: u64,
    /// What programs can have of it.
    usable_bytes: u64,
    used_bytes: u64,
}

impl Memory {
    pub fn unused(bytes: u64) -> Self {
        Self { sold_bytes: bytes, usable_bytes: bytes, used_bytes: 0 }
    }

    /// From what NVML reports for the device `name`. Memory that the driver has reserved does not count as used.
    pub fn reported(name: &str, total: u64, reserved: u64, free: u64) -> Self {
        let usable_bytes = total.saturating_sub(reserved);
        Self { sold_bytes: sold_size(name, total), usable_bytes, used_bytes: usable_bytes.saturating_sub(free) }
    }

    pub fn sold_bytes(self) -> u64 {
        self.sold_bytes
    }

    pub fn used_bytes(self) -> u64 {
        self.used_bytes
    }

    /// The same fraction of the size that it is sold as.
    pub fn in_sold_terms(self, bytes: u64) -> u64 {
        let scaled = (u128::from(bytes) * u128::from(self.sold_bytes)).checked_div(self.usable_bytes.into());
        scaled.unwrap_or(0) as u64
    }
}

fn sold_size(name: &str, total: u64) -> u64 {
    let is_near = |sold: u64, percent: u64| sold >= total && sold - total <= sold / 100 * percent;
    if let Some(sold) = size_of_slice(name).filter(|&sold| is_near(sold, SLICE_GAP_PERCENT)) {
        return sold;
    }
    let mut sizes = USUAL_SIZES_GB.map(|gb| gb * GB).into_iter().chain([total.next_multiple_of(GB)]);
    sizes.find(|&sold| is_near(sold, CARD_GAP_PERCENT)).unwrap_or(total)
}

/// A slice's name ends in its profile, such as `MIG 1g.10gb`.
fn size_of_slice(name: &str) -> Option<u64> {
    let (_, profile) = name.rsplit_once("g.")?;
    let (gb, _) = profile.split_once("gb")?;
    gb.parse::<u64>().ok()?.checked_mul(GB)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_has_the_size_that_it_is_sold_as() {
        let cards = [
            ("NVIDIA L4", 23_034, 24),
            ("NVIDIA L40S", 46_068, 48),
            ("Tesla T4", 15_360, 16),
            ("NVIDIA A10G", 22_731, 24),
            ("NVIDIA GeForce RTX 4090", 24_564, 24),
            ("NVIDIA GeForce RTX 3090", 24_576, 24),
            ("NVIDIA GeForce RTX 3080", 10_240, 10),
            ("NVIDIA GeForce RTX 2080 Ti", 11_264, 11),
            ("NVIDIA H100 80GB HBM3", 81_559, 80),
            ("NVIDIA H100 NVL", 95_830, 94),
            ("NVIDIA H200", 143_771, 141),
            ("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 4_864, 5),
            ("NVIDIA H200 MIG 1g.18gb", 16_384, 18),
        ];
        for (name, mib, gb) in cards {
            assert_eq!(sold_size(name, mib << 20), gb * GB, "{name}");
        }
        assert_eq!(sold_size("a small virtual GPU", 512 << 20), 512 << 20);
    }
}
