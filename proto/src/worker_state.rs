//! A worker's state, as `WorkerView.state` spells it.

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum WorkerState {
    /// It takes work.
    Online,
    /// It takes no work for a reason of its own, such as its hours.
    Paused,
    /// The coordinator gives it no work, because units keep failing there.
    SetAside,
    /// It has been told to take no more work, and still runs some.
    Draining,
    Drained,
    /// It does not answer, and its lease has not ended yet.
    Unreachable,
    Offline,
}
