//! `worker --ssh`: a worker on each of several hosts, for as long as this command runs.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use fanwave_plan::names;
use fanwave_proto::Ticket;
use fanwave_worker::system;
use futures_util::future::join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::host_file::{self, Login};
use crate::args;
use crate::show::{count, note};

/// The flags that are about this machine. The others go to every worker.
const OWN_FLAGS: [&str; 4] = ["--ssh", "--ssh-command", "--ticket-file", "--config"];
const FOLDER: &str = "${XDG_CACHE_HOME:-$HOME/.cache}/fanwave";
const SSH_OPTIONS: &str = "-T -o BatchMode=yes -o ServerAliveInterval=15 -o ConnectTimeout=20 --";
const REDIAL: Duration = Duration::from_secs(5);
/// ssh's own exit status when the connection fails.
const NO_CONNECTION: i32 = 255;
static COPIES: Semaphore = Semaphore::const_new(4);

struct Host {
    address: String,
    flags: Vec<String>,
    /// The command that runs a line of shell text there. Empty for this machine.
    ssh: Vec<String>,
}

/// In the worker at the far end: reads the ticket, and cancels `stop` when the connection ends.
pub async fn attach(stop: CancellationToken) -> anyhow::Result<Ticket> {
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
    std::thread::spawn(move || (std::io::copy(&mut std::io::stdin(), &mut std::io::sink()), stop.cancel()));
    Ok(line.unwrap_or_default().parse()?)
}

pub async fn start_workers(
    file: &Path,
    args: &args::Worker,
    ticket: &Ticket,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    ensure!(
        ticket.role == fanwave_proto::Role::Worker,
        "this is a {} ticket; `fanwave invite worker` prints one for workers",
        ticket.role
    );
    let ssh =
        shlex::split(&args.ssh_command).filter(|words| !words.is_empty()).context("--ssh-command is not a command")?;
    let (hosts, build) = (
        read_hosts(file, &ssh)?,
        blake3::Hasher::new().update_reader(std::fs::File::open(system::own_program())?)?.finalize(),
    );
    let copy = format!("{FOLDER}/fanwave-{:.16}", build.to_hex().as_str());
    let keep = async |host: &Host| {
        host.keep_working(&copy, ticket, stop)
            .await
            .inspect_err(|error| note(format_args!("{}: {error:#}", host.address)))
    };
    let failures = join_all(hosts.iter().map(keep)).await.iter().filter(|kept| kept.is_err()).count();
    ensure!(failures == 0, "{} of {} failed", count(failures, "host"), hosts.len());
    Ok(())
}

fn read_hosts(file: &Path, ssh: &[String]) -> anyhow::Result<Vec<Host>> {
    let (mut common, mut given) = (Vec::new(), std::env::args().skip(1));
    while let Some(word) = given.next() {
        match OWN_FLAGS.contains(&word.split('=').next().unwrap_or_default()) {
            true if !word.contains('=') => drop(given.next()),
            true => {}
            false => common.push(word),
        }
    }
    Ok(host_file::read(file)?.into_iter().map(|login| Host::new(login, &common, ssh)).collect())
}

impl Host {
    fn new(login: Login, common_flags: &[String], default_ssh: &[String]) -> Self {
        let address = login.address.clone().unwrap_or_else(crate::home::host);
        let machine = address.rsplit('@').next().unwrap_or(&address);
        let mut name: String = machine.chars().map(|c| if names::is_id(&c.to_string()) { c } else { '-' }).collect();
        let mut ssh = Vec::new();
        if login.address.is_some() {
            ssh = login.ssh.unwrap_or_else(|| default_ssh.into());
            if let Some(port) = login.port {
                ssh.extend(["-p".into(), port.to_string()]);
                name += &format!("-{port}");
            }
            ssh.extend(SSH_OPTIONS.split(' ').map(String::from).chain([address.clone()]));
        }
        let flags = [common_flags, &[format!("--name={name}"), "--attached".into()], &login.flags].concat();
        Self { address, flags, ssh }
    }

    /// The script is for `sh`, whatever the user's login shell there.
    fn command(&self, script: &str) -> anyhow::Result<Command> {
        let mut command = Command::new(self.ssh.first().map_or("sh", String::as_str));
        match self.ssh.split_first() {
            Some((_, options)) => command.args(options).arg(shlex::try_join(["sh", "-c", script])?),
            None => command.args(["-c", script]),
        };
        // Ctrl-C is for this process, which then lets each worker leave in good order.
        command.env_remove(crate::home::TICKET_VARIABLE).kill_on_drop(true).process_group(0);
        Ok(command)
    }

    async fn ask(&self, script: &str, input: Stdio) -> anyhow::Result<String> {
        let mut command = self.command(script)?;
        let output = command
            .stdin(input)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot run {}", self.ssh.first().map_or("sh", String::as_str)))?
            .wait_with_output()
            .await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default().into())
    }

    /// This very build where the host can run it, and otherwise the host's own.
    async fn program(&self, copy: &str) -> anyhow::Result<String> {
        let (own, runs) = (rustix::system::uname(), format!("\"{copy}\" --version >/dev/null 2>&1"));
        let platform = self.ask(&format!("{runs} && echo there || uname -sm"), Stdio::null()).await?;
        if platform == format!("{} {}", own.sysname().to_string_lossy(), own.machine().to_string_lossy()) {
            let _turn = COPIES.acquire().await?;
            let install = format!(
                "mkdir -p \"{FOLDER}\" && cat > \"{copy}.$$\" && chmod 700 \"{copy}.$$\" && mv \"{copy}.$$\" \"{copy}\""
            );
            self.ask(&install, std::fs::File::open(system::own_program())?.into()).await?;
        }
        match self
            .ask(&format!("{runs} && echo copy || command -v fanwave || echo none"), Stdio::null())
            .await?
            .as_str()
        {
            "copy" => Ok(format!("\"{copy}\"")),
            "none" => bail!("this build does not run there ({platform}), and it has no fanwave of its own on its PATH"),
            _ => Ok("fanwave".into()),
        }
    }

    /// A host that has worked is dialled again if the connection breaks.
    async fn keep_working(&self, copy: &str, ticket: &Ticket, stop: &CancellationToken) -> anyhow::Result<()> {
        let Some(program) = stop.run_until_cancelled(self.program(copy)).await.transpose()? else { return Ok(()) };
        let script = format!("exec {program} {}", shlex::try_join(self.flags.iter().map(String::as_str))?);
        while !stop.is_cancelled() {
            let mut ssh =
                self.command(&script)?.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
            let (mut input, mut lines) =
                (ssh.stdin.take(), BufReader::new(ssh.stderr.take().expect("it is piped")).lines());
            let _its_exit_says_more =
                input.as_mut().expect("it is piped").write_all(format!("{}\n", ticket.reveal()).as_bytes()).await;
            loop {
                tokio::select! {
                    line = lines.next_line() => match line? {
                        Some(line) => note(format_args!("{}: {line}", self.address)),
                        None => break,
                    },
                    () = stop.cancelled(), if input.is_some() => input = None,
                }
            }
            match ssh.wait().await?.code() {
                Some(0) => break,
                Some(NO_CONNECTION) | None => _ = stop.run_until_cancelled(tokio::time::sleep(REDIAL)).await,
                Some(code) => bail!("its worker exited with status {code}"),
            }
        }
        Ok(())
    }
}
