//! `init`: a short map to start from.

use std::fs::File;
use std::io::Write;

use anyhow::Context;

use crate::args::{Init, Starter};
use crate::show;

pub fn init(Init { kind, file }: Init) -> anyhow::Result<()> {
    let map = match kind {
        Starter::Render => include_str!("starters/render.yaml"),
        Starter::Pipeline => include_str!("starters/pipeline.yaml"),
        Starter::Sweep => include_str!("starters/sweep.yaml"),
        Starter::Agent => include_str!("starters/agent.yaml"),
    };
    if file.as_os_str() == "-" {
        return Ok(show::print(map.trim_end())?);
    }
    let written = File::create_new(&file).and_then(|mut file| file.write_all(map.as_bytes()));
    written.with_context(|| format!("cannot write {}", file.display()))?;
    show::note(format_args!("Wrote {0}. Edit it, and `fanwave run {0}` runs it.", file.display()));
    Ok(())
}
