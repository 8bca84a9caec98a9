//! End-to-end tests, which drive the real binary. Those marked `ignore` need root, ffmpeg or a
//! model, and `.ci/run` runs them.

mod access;
mod agent_bounds;
mod agent_limits;
mod budgets;
mod crashes;
mod dashboard;
mod data;
mod decompose;
mod endpoints;
mod examples;
mod folders;
mod formats;
mod items;
mod limits;
mod models;
mod namespaces;
mod placement;
mod plan;
mod pools;
mod presets;
mod processes;
mod providers;
mod recursion;
mod reuse;
mod rig;
mod runner_choice;
mod runs;
mod scripted;
mod setup;
mod shapes;
mod store;
mod submitter;
mod telemetry;
mod wire;
mod worktrees;
