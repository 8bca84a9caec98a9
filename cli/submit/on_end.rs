//! `--on-end`: the user's command for when a run has ended.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use fanwave_proto::v1;
use serde::{Deserialize, Serialize};

use crate::show::note;

#[derive(Clone, Serialize, Deserialize)]
pub struct OnEnd {
    script: String,
    /// Where it was given. A retry that is started elsewhere runs it here too.
    folder: PathBuf,
}

impl OnEnd {
    pub fn here(script: &str) -> io::Result<Self> {
        Ok(Self { script: script.into(), folder: std::env::current_dir()? })
    }

    /// Its failure is not the run's.
    pub async fn run(&self, ended: &v1::RunSummary) {
        let mut command = tokio::process::Command::new("sh");
        command.args(["-c", &self.script]).current_dir(&self.folder);
        command.env("FANWAVE_RUN", &ended.run).env("FANWAVE_STATE", &ended.state);
        command.env("FANWAVE_NAME", ended.name.as_ref().unwrap_or(&ended.title));
        // The standard output may hold JSON, or the results of `each`.
        match command.stdin(Stdio::null()).stdout(io::stderr()).status().await {
            Ok(status) if status.success() => {}
            Ok(status) => note(format_args!("warning: the --on-end command failed with {status}")),
            Err(error) => {
                note(format_args!("warning: the --on-end command did not start in {}: {error}", self.folder.display()))
            }
        }
    }
}
