use crate::{Run, WorkerSpec};
pub fn look_ahead(_run: &mut Run, _lab: &[WorkerSpec]) {}
