//! What plain TCP gets on one link. The benchmark's own program runs at both ends.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;

use crate::Options;
use crate::measure::{Process, output, until};
use crate::network::{COORDINATOR_ADDRESS, Host, Network};

const PORT: u16 = 7000;
/// The link's saved-up burst and TCP's start fall in this time, which is not counted.
const WARM_UP: Duration = Duration::from_millis(500);
const MEASURED: Duration = Duration::from_secs(2);

pub fn mbit_per_second(network: &Network) -> anyhow::Result<f64> {
    let program = std::env::current_exe()?;
    let command = |host: &Host, role: &str| {
        let mut command = host.command(&program, Path::new("/"));
        command.args([role, "--fanwave=-"]);
        command
    };
    let _sender = Process::start(&mut command(network.coordinator(), "tcp-send"))?;
    Ok(output(&mut command(&network.workers()[0], "tcp-receive"))?.trim().parse()?)
}

/// Sends until the receiver hangs up.
pub fn send(options: &Options) -> anyhow::Result<()> {
    let mut block = vec![0; 1 << 16];
    fastrand::Rng::with_seed(options.seed).fill(&mut block);
    let (mut stream, _) = TcpListener::bind((COORDINATOR_ADDRESS, PORT))?.accept()?;
    while stream.write_all(&block).is_ok() {}
    Ok(())
}

/// Prints the Mbit/s that arrive.
pub fn receive(_: &Options) -> anyhow::Result<()> {
    let mut stream = None;
    until(|| {
        stream = TcpStream::connect((COORDINATOR_ADDRESS, PORT)).ok();
        stream.is_some()
    })?;
    let mut stream = stream.expect("the wait ends with a connection");
    read_for(&mut stream, WARM_UP)?;
    println!("{}", read_for(&mut stream, MEASURED)? * 8.0 / 1e6);
    Ok(())
}

/// Returns the bytes a second.
fn read_for(stream: &mut TcpStream, time: Duration) -> anyhow::Result<f64> {
    let start = Instant::now();
    let mut block = vec![0; 1 << 20];
    let mut bytes = 0;
    while start.elapsed() < time {
        let count = stream.read(&mut block)?;
        ensure!(count > 0, "the sender hung up");
        bytes += count;
    }
    Ok(bytes as f64 / start.elapsed().as_secs_f64())
}
