//! Running one of fanwave's own commands for an agent or a browser, so that all three do the same.

use std::ffi::OsString;
use std::process::Stdio;

use fanwave_worker::system;

use crate::args::Global;

/// What it printed, or else its error. `values` come after `--`, so that none is taken for a flag.
pub async fn run(global: &Global, words: Vec<String>, values: Vec<OsString>) -> Result<String, String> {
    let mut command = tokio::process::Command::new(system::own_program());
    for (flag, path) in [("--ticket-file", &global.ticket_file), ("--config", &global.config)] {
        command.args(path.iter().flat_map(|path| [flag.as_ref(), path.as_os_str()]));
    }
    command
        .args(global.local.then_some("--local"))
        .args(words)
        .arg("--")
        .args(values)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = command.output().await.map_err(|error| error.to_string())?;
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.code() {
        // A run that failed is an answer.
        Some(0 | 1) if !out.is_empty() => Ok(out),
        Some(0) => Ok(err),
        _ => Err(err),
    }
}
