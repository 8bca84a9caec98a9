//! The commands that print something of fanwave's own: `schema`, `config`, `completions` and `man`.

use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;

use crate::args::Cli;
use crate::home;
use crate::show::{self, note};

pub fn schema() -> anyhow::Result<()> {
    Ok(show::print(format_args!("{:#}", fanwave_plan::schema()))?)
}

pub fn config() -> anyhow::Result<()> {
    home::default_config_file()
        .iter()
        .for_each(|path| note(format_args!("Save this as {}, or name it with --config.", path.display())));
    Ok(show::print(fanwave_worker::STARTER)?)
}

pub fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    // The library panics if its reader leaves early.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fanwave", &mut script);
    Ok(show::print(String::from_utf8(script)?)?)
}

pub fn man(folder: &Path) -> anyhow::Result<()> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
