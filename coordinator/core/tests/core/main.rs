//! Tests of the core. Every step of each one checks the core's invariants.

mod items;
mod moves;
mod order;
mod outlook;
mod placement;
mod properties;
mod recovery;
mod story;
