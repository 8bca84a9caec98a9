//! A map, and after a NUL a patch for it.
#![no_main]

use fanwave_plan::{Advice, Links, Report, Thresholds, UnitMap, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(input) = text::decode(bytes) else { return };
    let (map, patch) = input.split_once('\0').unwrap_or((&input, "{}"));
    let (map, thresholds) = (UnitMap::new(map.into()), Thresholds::default());
    let Ok(plan) = map.check(Links::Ignore, &thresholds) else { return };
    let mut printed = Vec::new();
    Report::new(&map, &plan, &Advice::on(&plan, &thresholds), false).write_json(&mut printed).unwrap();
    UnitMap::new(String::from_utf8(printed).unwrap()).check(Links::Ignore, &thresholds).expect("what is printed reads back");
    let _ = map.patched(&plan, patch, Links::Ignore, &thresholds);
});
