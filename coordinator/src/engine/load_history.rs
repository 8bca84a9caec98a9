//! How busy each worker and each GPU has been in the last hour. A restart forgets it.

use std::collections::VecDeque;

use fanwave_core::{Gpu, Lab, WorkerSpec};
use fanwave_plan::{Micros, Name};
use fanwave_proto::v1;
use foldhash::HashMap;

const MINUTES: u64 = 60;
const UNKNOWN: i32 = -1;

/// The sums of one minute's samples, each a share from 0 to 1.
#[derive(Default)]
struct Minute {
    number: u64,
    samples: f64,
    booked: f64,
    outside: f64,
}

/// By the worker's name and the GPU's id. With no GPU it is about the worker's cpus.
#[derive(Default)]
pub struct LoadHistory(HashMap<(Name, Option<Name>), VecDeque<Minute>>);

fn minute_of(time: Micros) -> u64 {
    time.0 / Micros::from_secs(60).0
}

impl LoadHistory {
    pub(super) fn sample(&mut self, lab: &Lab, now: Micros) {
        let number = minute_of(now);
        for (_, worker) in lab.iter().filter(|(_, worker)| worker.is_connected() && worker.spec().shared) {
            let spec = worker.spec();
            let cpus = [worker.booked().millicores, worker.load().outside.millicores];
            self.add((spec.name.clone(), None), number, cpus, spec.total.millicores);
            for (device, gpu) in spec.gpus.iter().enumerate() {
                let vram = [worker.booked_vram_bytes(device), worker.outside_vram_bytes(device)];
                self.add((spec.name.clone(), Some(gpu.id.clone())), number, vram, gpu.vram_bytes);
            }
        }
        self.0.retain(|_, minutes| {
            minutes.pop_front_if(|oldest| oldest.number + MINUTES <= number);
            !minutes.is_empty()
        });
    }

    fn add(&mut self, key: (Name, Option<Name>), number: u64, [booked, outside]: [u64; 2], total: u64) {
        let minutes = self.0.entry(key).or_default();
        if minutes.back().is_none_or(|last| last.number != number) {
            minutes.push_back(Minute { number, ..Minute::default() });
        }
        let minute = minutes.back_mut().expect("it has one now");
        minute.samples += 1.0;
        minute.booked += booked as f64 / total.max(1) as f64;
        minute.outside += outside as f64 / total.max(1) as f64;
    }

    pub fn of(&self, worker: &WorkerSpec, gpu: Option<&Gpu>, now: Micros) -> v1::LoadHistory {
        let unknown = vec![UNKNOWN; MINUTES as usize];
        let mut view = v1::LoadHistory { booked: unknown.clone(), outside: unknown };
        let key = (worker.name.clone(), gpu.map(|gpu| gpu.id.clone()));
        for minute in self.0.get(&key).into_iter().flatten() {
            let Some(position) = (minute.number + MINUTES - 1).checked_sub(minute_of(now)) else { continue };
            let percent = |sum: f64| (100.0 * sum / minute.samples).round() as i32;
            view.booked[position as usize] = percent(minute.booked);
            view.outside[position as usize] = percent(minute.outside);
        }
        view
    }
}
