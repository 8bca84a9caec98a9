use std::sync::{Arc, Mutex};

use super::*;

const GB: u64 = 1 << 30;

type Driver = Arc<Mutex<Result<Vec<Device>, String>>>;

fn card(card: u32, used_gb: u64) -> Device {
    Device {
        uuid: format!("GPU-card{card}"),
        name: "test".into(),
        card,
        is_slice: false,
        total_bytes: 24 * GB,
        used_bytes: used_gb * GB,
    }
}

fn machine(devices: Vec<Device>, inherited: Option<&str>) -> (Gpus, Driver) {
    let driver: Driver = Arc::new(Mutex::new(Ok(devices)));
    let answers = driver.clone();
    let probe = Box::new(move || answers.lock().unwrap().clone());
    (
        Gpus {
            probe,
            inherited: inherited.map(Into::into),
            locks: None,
            devices: Vec::new(),
            outside_bytes: HashMap::new(),
        },
        driver,
    )
}

fn booking(id: &str, share_gb: Option<u64>) -> [v1::GpuBooking; 1] {
    [v1::GpuBooking { id: id.into(), share_bytes: share_gb.map(|gb| gb * GB) }]
}

#[test]
fn an_inherited_mask_leaves_only_its_card_under_its_own_number() {
    for mask in ["2", "GPU-card2"] {
        let (mut gpus, _) = machine((0..4).map(|n| card(n, 0)).collect(), Some(mask));
        let (offered, ..) = gpus.measure([].iter());
        assert_eq!(offered.iter().map(|gpu| &gpu.id).collect::<Vec<_>>(), ["GPU-card2"]);
        assert_eq!(gpus.claim(&booking("GPU-card2", None)).unwrap().mask, "2");
        assert!(gpus.claim(&booking("GPU-card0", None)).is_none());
    }
    assert_eq!(machine(vec![card(0, 0)], Some("")).0.measure([].iter()).0, []);
}

#[test]
fn a_card_is_followed_by_its_uuid_when_the_numbers_shift() {
    let (mut gpus, driver) = machine(vec![card(0, 0), card(1, 0)], None);
    gpus.measure([].iter());
    *driver.lock().unwrap() = Ok(vec![Device { card: 0, ..card(1, 0) }]);
    gpus.measure([].iter());
    assert_eq!(gpus.claim(&booking("GPU-card1", None)).unwrap().mask, "0");
}

#[test]
fn a_slice_is_named_by_its_uuid_and_has_its_own_memory() {
    let slice = Device { uuid: "MIG-a".into(), is_slice: true, total_bytes: 10 * GB, ..card(1, 0) };
    let (mut gpus, _) = machine(vec![card(0, 0), slice], None);
    let (offered, ..) = gpus.measure([].iter());
    assert_eq!(offered.iter().map(|gpu| gpu.vram_bytes / GB).collect::<Vec<_>>(), [24, 10]);
    assert_eq!(gpus.claim(&booking("MIG-a", None)).unwrap().mask, "MIG-a");
}

#[test]
fn others_memory_is_told_from_that_of_our_units() {
    let (mut gpus, driver) = machine(vec![card(0, 10)], None);
    assert_eq!(gpus.measure([].iter()).1, [10 * GB]);
    let ours = booking("GPU-card0", Some(8));
    assert_eq!(gpus.measure(ours.iter()).1, [10 * GB], "booked, and not yet filled");
    *driver.lock().unwrap() = Ok(vec![card(0, 18)]);
    assert_eq!(gpus.measure(ours.iter()).1, [10 * GB], "filled");
    *driver.lock().unwrap() = Ok(vec![card(0, 22)]);
    assert_eq!(gpus.measure(ours.iter()).1, [14 * GB], "others have grown");
}

#[test]
fn a_failing_probe_shows_its_error_and_capacity_follows_its_recovery() {
    let (mut gpus, driver) = machine(Vec::new(), None);
    *driver.lock().unwrap() = Err("no NVIDIA driver".into());
    assert_eq!(gpus.measure([].iter()), (Vec::new(), Vec::new(), Some("no NVIDIA driver".into())));
    *driver.lock().unwrap() = Ok(vec![card(0, 0)]);
    let (offered, _, error) = gpus.measure([].iter());
    assert_eq!((offered.len(), error), (1, None));
}

#[test]
fn workers_on_one_machine_keep_off_each_others_cards() {
    let locks = tempfile::tempdir().unwrap();
    let [mut first, mut second] =
        [(); 2].map(|()| Gpus { locks: Some(locks.path().into()), ..machine(vec![card(0, 0)], None).0 });
    for gpus in [&mut first, &mut second] {
        gpus.measure([].iter());
    }
    let held = first.claim(&booking("GPU-card0", None));
    assert!(second.claim(&booking("GPU-card0", None)).is_none());
    assert_eq!(second.measure([].iter()).1, [24 * GB]);
    drop(held);
    assert_eq!(second.measure([].iter()).1, [0]);
}
