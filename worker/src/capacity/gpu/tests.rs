use std::sync::Mutex;

use super::*;

const GB: u64 = 1 << 30;

type Driver = Arc<Mutex<Vec<Device>>>;

fn card(card: u32, used_gb: u64) -> Device {
    Device {
        uuid: format!("GPU-card{card}"),
        name: "test".into(),
        kind: GpuKind::Card,
        card,
        pci_address: None,
        memory: Memory::reported("test", 24 * GB, 0, (24 - used_gb) * GB),
    }
}

fn machine(devices: Vec<Device>, inherited: Option<&str>) -> (Gpus, Driver) {
    let driver: Driver = Arc::new(Mutex::new(devices));
    let answers = driver.clone();
    let probe = Box::new(move |_| Survey { devices: answers.lock().unwrap().clone(), faults: Vec::new() });
    (Gpus::found_by(probe, inherited.map(Into::into), None), driver)
}

fn booking(id: &str, share_gb: Option<u64>) -> [GpuBooking; 1] {
    [GpuBooking { id: id.into(), share_bytes: share_gb.map(|gb| gb * GB) }]
}

fn mask(gpus: &mut Gpus, id: &str) -> Option<String> {
    let variables = gpu_variables(gpus.claim(&booking(id, None))?.devices());
    variables.into_iter().find(|(name, _)| *name == "CUDA_VISIBLE_DEVICES").map(|(_, mask)| mask)
}

#[test]
fn an_inherited_mask_leaves_only_its_card_under_its_own_number() {
    for inherited in ["2", "GPU-card2"] {
        let (mut gpus, _) = machine((0..4).map(|n| card(n, 0)).collect(), Some(inherited));
        let (offered, ..) = gpus.measure(&[], 0);
        assert_eq!(offered.iter().map(|gpu| &gpu.id).collect::<Vec<_>>(), ["GPU-card2"]);
        assert_eq!(mask(&mut gpus, "GPU-card2").unwrap(), "2");
        assert_eq!(mask(&mut gpus, "GPU-card0"), None);
    }
    assert_eq!(machine(vec![card(0, 0)], Some("")).0.measure(&[], 0).0, []);
}

#[test]
fn a_card_is_followed_by_its_uuid_when_the_numbers_shift() {
    let (mut gpus, driver) = machine(vec![card(0, 0), card(1, 0)], None);
    gpus.measure(&[], 0);
    *driver.lock().unwrap() = vec![Device { card: 0, ..card(1, 0) }];
    gpus.measure(&[], 0);
    assert_eq!(mask(&mut gpus, "GPU-card1").unwrap(), "0");
}

#[test]
fn others_memory_is_told_from_that_of_our_units() {
    let (mut gpus, driver) = machine(vec![card(0, 10)], None);
    assert_eq!(gpus.measure(&[], 0).1, [10 * GB]);
    let [ours] = booking("GPU-card0", Some(8));
    assert_eq!(gpus.measure(&[&ours], 0).1, [10 * GB], "booked, and not yet filled");
    *driver.lock().unwrap() = vec![card(0, 18)];
    assert_eq!(gpus.measure(&[&ours], 0).1, [10 * GB], "filled");
    *driver.lock().unwrap() = vec![card(0, 22)];
    assert_eq!(gpus.measure(&[&ours], 0).1, [14 * GB], "others have grown");
}

#[test]
fn workers_on_one_machine_keep_off_each_others_cards() {
    let locks = tempfile::tempdir().unwrap();
    let [mut first, mut second] =
        [(); 2].map(|()| Gpus { locks: Some(locks.path().into()), ..machine(vec![card(0, 0)], None).0 });
    for gpus in [&mut first, &mut second] {
        gpus.measure(&[], 0);
    }
    let held = first.claim(&booking("GPU-card0", None));
    assert!(second.claim(&booking("GPU-card0", None)).is_none());
    assert_eq!(second.measure(&[], 0).1, [24 * GB]);
    drop(held);
    assert_eq!(second.measure(&[], 0).1, [0]);
}
