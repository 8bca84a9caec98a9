//! Timing processes, and printing figures beside their targets.

use std::fmt::Display;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

pub const NO_OP: &str = "/bin/true";

pub type Trial<'a> = &'a mut dyn FnMut() -> anyhow::Result<f64>;

pub fn median(values: Vec<f64>) -> f64 {
    percentile(values, 50)
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent / 100).min(values.len() - 1)]
}

/// Runs the trials in turn, round after round, so that a slow spell of the machine's hits them alike.
pub fn medians<const N: usize>(rounds: usize, mut trials: [Trial<'_>; N]) -> anyhow::Result<[f64; N]> {
    let mut results = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (trial, results) in trials.iter_mut().zip(&mut results) {
            results.push(trial()?);
        }
    }
    Ok(results.map(median))
}

pub fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("{command:?}"))?;
    ensure!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_args().collect::<Vec<_>>(),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Seconds from start to exit.
pub fn timed(command: &mut Command) -> anyhow::Result<f64> {
    let start = Instant::now();
    output(command).map(|_| start.elapsed().as_secs_f64())
}

/// Seconds, and the peak of resident megabytes.
pub fn timed_with_memory(command: &mut Command) -> anyhow::Result<(f64, f64)> {
    let (start, mut peak) = (Instant::now(), 0.0);
    let mut process = Process(command.stdout(Stdio::null()).spawn()?);
    while process.0.try_wait()?.is_none() {
        peak = process.megabytes("VmHWM").unwrap_or(peak);
        std::thread::sleep(Duration::from_millis(2));
    }
    ensure!(process.0.wait()?.success(), "{command:?} failed");
    Ok((start.elapsed().as_secs_f64(), peak))
}

/// The floor: seconds to start and wait for `count` no-ops, `at_once` at a time.
pub fn bare_spawns(count: usize, at_once: usize) -> anyhow::Result<f64> {
    let start = Instant::now();
    let spawn_all = || (0..count / at_once).try_for_each(|_| Command::new(NO_OP).status().map(drop));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..at_once).map(|_| scope.spawn(spawn_all)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("spawning does not panic"))
    })?;
    Ok(start.elapsed().as_secs_f64())
}

pub fn until(mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed().as_secs() < 120, "a process did not come up");
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Serves on loopback until the program ends, and returns the address.
pub fn serve(routes: axum::Router) -> anyhow::Result<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let url = format!("http://{}", listener.local_addr()?);
    let routes = routes.layer(axum::extract::DefaultBodyLimit::disable());
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, routes).into_future()));
    Ok(url)
}

/// Is killed when dropped.
pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> anyhow::Result<Self> {
        Ok(Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// A field of its status, such as `VmRSS`.
    pub fn megabytes(&self, field: &str) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        Some(status.split_once(field)?.1.split_whitespace().nth(1)?.parse::<f64>().ok()? * 1024.0 / 1e6)
    }

    pub fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0.id()))?.flatten();
        let nanos = |stat: String| stat.split(' ').next()?.parse::<f64>().ok();
        Ok(threads
            .filter_map(|thread| nanos(std::fs::read_to_string(thread.path().join("schedstat")).ok()?))
            .sum::<f64>()
            / 1e9)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub fn heading(work: impl Display, figures: impl Display) {
    println!("\n{work}\n  {figures}");
}

/// A figure that is not a number is of a peer that was not given.
pub fn verdict(what: &str, figure: f64, target: Target) {
    let (words, limit, met) = match target {
        Target::AtLeast(limit) => ("at least", limit, figure >= limit),
        Target::AtMost(limit) => ("at most", limit, figure <= limit),
    };
    if !figure.is_nan() {
        println!("  {what}: {figure:.3} (target {words} {limit}: {})", if met { "met" } else { "MISSED" });
    }
}
