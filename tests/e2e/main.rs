//! End-to-end tests, which drive the real binary. Those marked `ignore` need root, ffmpeg or a
//! model, and `.ci/run` runs them.

mod access;
mod containers;
mod crashes;
mod dashboard;
mod data;
mod decompose;
mod examples;
mod folders;
mod formats;
mod gpus;
mod items;
mod limits;
mod memory_limits;
mod models;
mod namespaces;
mod placement;
mod plan;
mod pools;
mod presets;
mod processes;
mod recursion;
mod reuse;
mod rig;
mod runs;
mod scripted;
mod setup;
mod shapes;
mod store;
mod submitter;
mod telemetry;
mod wire;
mod worktrees;
