//! Between a task's messages and the worker's own types. Each is converted here, once.

mod assignment;
mod calls;
mod header;
mod holdings;
mod input;
mod report;

pub use assignment::{group_size, read_assignment, read_recipe};
pub use calls::{Coordinator, Grant};
pub use header::Header;
pub use holdings::write_holdings;
pub use input::read_input;
pub use report::{fit, write_metrics, write_report};
