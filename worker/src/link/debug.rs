//! Laying out a task that a coordinator has described, or showing its brief.

use std::io;
use std::path::{Path, PathBuf};

use fanwave_blobs::Source;
use fanwave_plan::Name;
use fanwave_proto::v1;

use crate::task::InputList;
use crate::{attempt, wire};

/// Stages the task's inputs under `root`, beside a script that runs its commands there with its
/// variables. Returns the script's path.
pub fn lay_out(
    assignment: &v1::Assignment,
    inputs: &[v1::Input],
    source: &dyn Source,
    root: &Path,
) -> io::Result<PathBuf> {
    let mut list = InputList::default();
    for input in inputs {
        list.add(wire::read_input(input.clone())?);
    }
    attempt::lay_out(&wire::read_assignment(assignment.clone())?, &list, source, root)
}

/// What an agent would be told for this assignment, if it is a model's. Placeholders stay as they are written.
pub fn preview_brief(assignment: v1::Assignment, inputs: Vec<Name>) -> io::Result<Option<String>> {
    Ok(attempt::preview_brief(&wire::read_assignment(assignment)?, inputs))
}
