//! The workers as they are just now.

use fanwave_core::{Booking, Gpu, Presence, RunId, Worker, WorkerId};
use fanwave_plan::{Micros, Resources, UnitId, cores, gb};
use fanwave_proto::v1;

use crate::engine::Engine;
use crate::views::worker_state;

pub fn workers(engine: &Engine, with_history: bool) -> Vec<v1::WorkerView> {
    let shared = engine.core().lab().iter().filter(|(_, worker)| worker.spec().shared);
    let mut workers: Vec<_> = shared.map(|(id, worker)| view(engine, id, worker, with_history)).collect();
    workers.sort_by(|a, b| a.name.cmp(&b.name));
    workers
}

fn view(engine: &Engine, id: WorkerId, worker: &Worker, with_history: bool) -> v1::WorkerView {
    let spec = worker.spec();
    let session = engine.session(id);
    let (state, reason) = worker_state(engine.core(), id);
    let is_known = worker.presence() != Presence::Awaited;
    let is_offline = worker.presence() == Presence::Offline;
    let history = |gpu: Option<&Gpu>| with_history.then(|| engine.load_history().of(spec, gpu, engine.now()));
    let gpu_view = |(device, gpu): (usize, &Gpu)| v1::GpuView {
        name: gpu.name.clone(),
        vram_gb: gb(gpu.vram_bytes),
        free_vram_gb: is_known.then(|| if is_offline { 0.0 } else { gb(worker.free_vram_bytes(device)) }),
        id: gpu.id.to_string(),
        kind: gpu.kind.to_string(),
        outside_vram_gb: gb(worker.outside_vram_bytes(device)),
        holders: holders(engine, id, gpu),
        history: history(Some(gpu)),
    };
    let v1::Amounts { cpu, ram_gb, disk_gb } = amounts(spec.total);
    v1::WorkerView {
        name: spec.name.to_string(),
        cpu,
        ram_gb,
        disk_gb,
        gpus: spec.gpus.iter().enumerate().map(gpu_view).collect(),
        capabilities: spec.capabilities.clone(),
        pool: spec.pool.as_ref().map(ToString::to_string),
        runners: spec.runners.iter().map(Into::into).collect(),
        state: state.to_string(),
        reason: reason.map(Into::into),
        version: session.map(|session| session.version().into()).unwrap_or_default(),
        free: is_known.then(|| amounts(if is_offline { Resources::default() } else { worker.free() })),
        booked: is_known.then(|| amounts(worker.booked())),
        outside: is_known.then(|| amounts(worker.load().outside)),
        running: is_known.then(|| worker.attempts().filter(|(id, _)| !engine.core().is_lined_up(*id)).count() as u32),
        kept_bytes: engine.core().kept_bytes(id),
        warning: session.and_then(|session| session.warning().map(Into::into)),
        last_seen: worker.last_seen().filter(|_| !worker.is_connected()).map(Micros::seconds),
        history: history(None),
    }
}

fn holders(engine: &Engine, worker: WorkerId, gpu: &Gpu) -> Vec<v1::GpuHolder> {
    let core = engine.core();
    let has_it = |booking: &Booking| booking.gpus.iter().any(|booked| booked.id == gpu.id);
    let holder = |id: RunId, unit: UnitId| {
        let (run, data) = engine.run(id)?;
        let unit = run.plan().units.get(unit.index())?.id.to_string();
        Some(v1::GpuHolder { run: id.to_string(), user: data.submission().user.clone(), unit, ..Default::default() })
    };
    let attempts = core.lab()[worker].attempts().filter(|(id, booking)| has_it(booking) && !core.is_lined_up(*id));
    let tasks = attempts.filter_map(|(id, _)| core.task_of_booking(worker, id));
    let busy = tasks
        .filter_map(|(run, task)| Some(v1::GpuHolder { item: task.part.items().next(), ..holder(run, task.unit)? }));
    let processes = core.idle_processes(worker).filter(|(.., booking)| has_it(booking));
    let idle = processes.filter_map(|(run, unit, _)| Some(v1::GpuHolder { idle: true, ..holder(run, unit)? }));
    busy.chain(idle).collect()
}

fn amounts(resources: Resources) -> v1::Amounts {
    v1::Amounts { cpu: cores(resources.millicores), ram_gb: gb(resources.ram_bytes), disk_gb: gb(resources.disk_bytes) }
}
