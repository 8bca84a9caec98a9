//! Host files, as GNU parallel writes them: `[@GROUPS/][CORES/][SSH COMMAND ]HOST[:PORT]`, and then any flags for its worker.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use fanwave_plan::text;

use crate::text_file;

const MOST_HOSTS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Login {
    /// As ssh takes it. Absent for this machine.
    pub address: Option<String>,
    pub port: Option<u16>,
    /// In place of `--ssh-command`.
    pub ssh: Option<Vec<String>>,
    pub flags: Vec<String>,
}

pub fn read(file: &Path) -> anyhow::Result<Vec<Login>> {
    let mut logins: Vec<Login> = Vec::new();
    add_file(file, &mut logins, true)?;
    ensure!(!logins.is_empty(), "{} names no host", file.display());
    Ok(logins)
}

fn add_file(file: &Path, logins: &mut Vec<Login>, may_include: bool) -> anyhow::Result<()> {
    for line in text::lines(&text_file::read(file)?).map(str::trim) {
        if line == ".." && may_include {
            add_file(&parallels_own_file()?, logins, false)?;
            continue;
        }
        for login in parse(line).with_context(|| format!("{}: {line:?}", file.display()))? {
            if !logins.contains(&login) {
                logins.push(login);
            }
        }
        ensure!(logins.len() <= MOST_HOSTS, "{} names more than {MOST_HOSTS} hosts", file.display());
    }
    Ok(())
}

fn parallels_own_file() -> anyhow::Result<PathBuf> {
    Ok(dirs::home_dir().context("there is no home folder")?.join(".parallel/sshloginfile"))
}

fn parse(line: &str) -> anyhow::Result<Vec<Login>> {
    let words = shlex::split(line).context("its quotes do not match")?;
    let (login, flags) = words.split_at(words.iter().position(|word| word.starts_with("--")).unwrap_or(words.len()));
    ensure!(!login.is_empty() || flags.is_empty(), "it does not start with a host");
    let mut logins = Vec::new();
    for words in split_at_commas(login) {
        logins.extend(parse_login(words, flags)?);
    }
    Ok(logins)
}

/// A comma in a range, or a doubled or escaped one, separates nothing.
fn split_at_commas(words: &[String]) -> Vec<Vec<String>> {
    let mut logins = vec![Vec::new()];
    for word in words {
        let mut in_range = false;
        let word = word.replace(",,", "\0");
        let separates = |c: char| {
            in_range = c == '[' || (in_range && c != ']');
            c == ',' && !in_range
        };
        for (position, piece) in word.split(separates).enumerate() {
            if position > 0 {
                logins.push(Vec::new());
            }
            logins.last_mut().expect("there is one").extend((!piece.is_empty()).then(|| piece.replace('\0', ",")));
        }
    }
    logins.retain(|words| !words.is_empty());
    logins
}

fn parse_login(mut words: Vec<String>, own_flags: &[String]) -> anyhow::Result<Vec<Login>> {
    let mut flags = Vec::new();
    if let Some(groups) = words[0].strip_prefix('@') {
        let Some((groups, rest)) = groups.split_once('/') else { return Ok(Vec::new()) };
        flags.extend(
            groups
                .split('+')
                .filter(|group| fanwave_plan::names::is_id(group))
                .map(|group| format!("--capability={group}")),
        );
        words[0] = rest.into();
    }
    if let Some((cores, rest)) = words[0].split_once('/').filter(|(cores, _)| cores.parse::<u32>().is_ok()) {
        ensure!(cores.parse() != Ok(0), "it gives the host no cores");
        flags.push(format!("--cpu={cores}"));
        words[0] = rest.into();
    }
    flags.extend_from_slice(own_flags);
    words.retain(|word| !word.is_empty());
    let host = words.pop().context("it names no host")?;
    ensure!(words.first().is_none_or(|word| !word.starts_with('-')), "it does not start with a host or an ssh command");
    let ssh = (!words.is_empty()).then_some(words);
    if host == ":" {
        return Ok(vec![Login { flags, ..Login::default() }]);
    }
    ensure!(
        !host.starts_with('-') && host != ".." && (!host.contains('/') || host.starts_with("ssh://")),
        "{host:?} is not a host"
    );
    ensure!(
        host.starts_with("ssh://") || !host.split_once('@').is_some_and(|(user, _)| user.contains(':')),
        "it holds a password; use a key"
    );
    let mut logins = Vec::new();
    for host in expand_ranges(&host)? {
        let (address, port) = split_port(&host);
        logins.push(Login { address: Some(address), port, ssh: ssh.clone(), flags: flags.clone() });
    }
    Ok(logins)
}

/// `host:2222` or `[::1]:2222`. A bare IPv6 address has no port.
fn split_port(host: &str) -> (String, Option<u16>) {
    let with_port = host.rsplit_once(':').filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
    let (name, port) =
        with_port.and_then(|(name, port)| Some((name, Some(port.parse().ok()?)))).unwrap_or((host, None));
    (name.replace(['[', ']'], ""), port)
}

/// `node[01-03,7]` is four hosts.
fn expand_ranges(host: &str) -> anyhow::Result<Vec<String>> {
    let range = host.split_once('[').and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
    let Some((before, (list, after))) = range.filter(|(_, (list, _))| !list.contains(':')) else {
        return Ok(vec![host.into()]);
    };
    let (ends, mut hosts) = (expand_ranges(after)?, Vec::new());
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (Ok(from), Ok(to)) = (first.parse::<u32>(), last.parse::<u32>()) else {
            bail!("[{list}] is not a range of numbers")
        };
        ensure!(from <= to, "[{list}] runs backwards");
        for number in from..=to {
            hosts.extend(ends.iter().map(|end| format!("{before}{number:0width$}{end}", width = first.len())));
            ensure!(hosts.len() <= MOST_HOSTS, "it names more than {MOST_HOSTS} hosts");
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(line: &str) -> String {
        let show = |login: Login| {
            let port = login.port.map(|port| format!("port={port}"));
            let words = login.ssh.into_iter().flatten().chain([login.address.unwrap_or("here".into())]).chain(port);
            words.chain(login.flags).collect::<Vec<_>>().join(" ")
        };
        parse(line).map_or_else(
            |error| error.to_string(),
            |logins| logins.into_iter().map(show).collect::<Vec<_>>().join("; "),
        )
    }

    #[test]
    fn lines_read_as_gnu_parallel_reads_them() {
        for (line, meaning) in [
            ("# spare machines", ""),
            ("alpha --gpu L4:24 # the new one", "alpha --gpu L4:24"),
            ("4/ me@alpha", "me@alpha --cpu=4"),
            ("8/beta,2/:", "beta --cpu=8; here --cpu=2"),
            (
                "@gpu+fast/16//usr/bin/ssh -p 2222 me@gamma",
                "/usr/bin/ssh -p 2222 me@gamma --capability=gpu --capability=fast --cpu=16",
            ),
            ("delta:2200", "delta port=2200"),
            ("[fe80::1]:22", "fe80::1 port=22"),
            ("fe80::1", "fe80::1"),
            ("node[08-10,7]", "node08; node09; node10; node7"),
            ("node[1-4000000000]", "it names more than 10000 hosts"),
            ("4/", "it names no host"),
            ("four/alpha", "\"four/alpha\" is not a host"),
            ("--cpu 4", "it does not start with a host"),
        ] {
            assert_eq!(shown(line), meaning, "{line}");
        }
    }
}
