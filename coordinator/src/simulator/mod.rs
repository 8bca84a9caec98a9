//! A deterministic simulator around the real engine. A seed decides one or two labs, their runs, and a
//! storm: crashes, lost writes, full disks, stores put back to an older copy, workers that change labs,
//! machines that are destroyed with their disks, firewalls, links that break, stall and repeat, and clock
//! jumps. Then the storm ends, and every run must end too.
//! `FANWAVE_SEEDS=0..10000` chooses the seeds.

mod answers;
mod disk;
mod lab;
mod machine;
mod moves;
mod network;
mod oracle;
mod plans;
mod shelf;

use fanwave_plan::Micros;
use fastrand::Rng;

use lab::Lab;
use machine::Machine;
use network::Network;
use oracle::{Coverage, Oracle};

const STORM_STEPS: usize = 1500;
const STEPS_PER_LOOK: usize = 40;
const CALM_STEPS: usize = 200_000;
const LEASE: Micros = Micros::from_secs(8);

/// What every part of the simulation shares.
struct Context {
    random: Rng,
    now: Micros,
    network: Network,
    oracle: Oracle,
    is_stormy: bool,
}

impl Context {
    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }
}

struct World {
    context: Context,
    labs: Vec<Lab>,
    machines: Vec<Machine>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut machines: Vec<Machine> =
            (0..random.usize(2..5)).map(|index| Machine::new(index, 0, index == 0, &mut random)).collect();
        let has_two_labs = random.u8(..3) == 0;
        if has_two_labs {
            machines.push(Machine::new(machines.len(), 1, true, &mut random));
        }
        // Chance and the clock keep attempt ids apart, and nothing may depend on that.
        let ids_collide = random.bool();
        let lab = |index: usize| {
            let own = machines.iter().filter(|machine| machine.home_lab() == index);
            Lab::new(index, own.map(Machine::spec).collect(), ids_collide)
        };
        let labs = (0..=usize::from(has_two_labs)).map(lab).collect();
        let context = Context {
            random,
            now: Micros::ZERO,
            network: Network::default(),
            oracle: Oracle::default(),
            is_stormy: true,
        };
        Self { context, labs, machines }
    }

    fn step(&mut self) {
        self.context.now += Micros::from_millis(self.context.random.u64(..120));
        for link in self.context.network.ids() {
            self.deliver(link);
        }
        self.machines.iter_mut().for_each(|machine| machine.step(&mut self.context));
        self.move_blobs();
        self.labs.iter_mut().for_each(|lab| lab.step(&mut self.context));
        if self.labs.iter_mut().any(Lab::take_has_written) {
            self.assert_outputs_are_safe();
        }
        self.context.network.drop_dead_links(|machine| self.machines[machine].link());
    }

    fn deliver(&mut self, link: crate::engine::ConnectionId) {
        let context = &mut self.context;
        while !context.one_in(3)
            && let Some(delivery) = context.network.next(link, context.now)
        {
            let times = if context.is_stormy && context.one_in(20) { 2 } else { 1 };
            for _ in 0..times {
                if let Some(down) = &delivery.down {
                    self.machines[delivery.machine].hear(link, down, context);
                }
                if let Some(up) = &delivery.up {
                    self.labs[delivery.lab].hear(link, up, context);
                }
            }
        }
    }

    fn misbehave(&mut self) {
        let context = &mut self.context;
        let lab_count = self.labs.len();
        let machine = context.random.choice(self.machines.iter_mut()).expect("there are machines");
        let lab = &mut self.labs[if context.one_in(4) { lab_count - 1 } else { 0 }];
        let soon = context.now + Micros::from_secs(context.random.u64(..16));
        match context.random.u32(..900) {
            0..8 => lab.crash(context),
            8..12 => machine.crash(soon, context.random.bool()),
            12..20 => machine.link().into_iter().for_each(|link| context.network.cut(link)),
            20..28 => machine.link().into_iter().for_each(|link| context.network.stall(link, soon)),
            28..32 => machine.cut_off_until(soon),
            32 => context.now += Micros::from_secs(3600),
            33..37 => lab.meddle(context),
            37..52 => lab.submit(context),
            52..54 => lab.fill_disk_until(soon),
            54..58 => lab.copy_store(),
            58 => lab.put_back_older_store(context),
            59..67 if lab_count > 1 => machine.change_labs(context),
            67..69 => machine.destroy(soon, context),
            _ => {}
        }
    }

    fn is_over(&self) -> bool {
        self.labs.iter().all(Lab::is_done) && self.machines.iter().all(Machine::is_empty)
    }
}

fn simulate(seed: u64) -> Coverage {
    let mut world = World::new(seed);
    for step in 0..STORM_STEPS {
        world.misbehave();
        world.step();
        if step % STEPS_PER_LOOK == 0 {
            world.check_answers();
        }
    }
    world.context.is_stormy = false;
    world.machines.iter_mut().for_each(Machine::go_home);
    for step in 0.. {
        world.labs.iter_mut().for_each(|lab| lab.heal(&mut world.context));
        world.step();
        if world.is_over() {
            break;
        }
        assert!(step < CALM_STEPS, "every run ends, and every attempt is released");
    }
    world.labs.iter().for_each(|lab| lab.assert_store_holds_every_run(&mut world.context));
    world.context.oracle.into_coverage()
}

#[test]
fn no_storm_loses_repeats_or_corrupts_work() {
    let seeds = std::env::var("FANWAVE_SEEDS").unwrap_or_else(|_| "0..300".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds: std::ops::Range<u64> = first.parse().unwrap()..end.parse().unwrap();
    let mut coverage = Coverage::default();
    for seed in seeds.clone() {
        let own = std::panic::catch_unwind(|| simulate(seed));
        coverage.add(own.unwrap_or_else(|_| panic!("FANWAVE_SEEDS={seed}..{} repeats this", seed + 1)));
    }
    println!("{coverage}");
    if seeds.count() >= 300 {
        coverage.assert_complete();
    }
}
