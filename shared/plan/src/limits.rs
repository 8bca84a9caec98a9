//! The sizes past which a plan is refused.

pub const MAP_BYTES: u64 = 512 << 20;
/// Of a map that is anything but plain JSON, as that is held as a tree.
pub const WRITTEN_BYTES: usize = 16 << 20;
/// It leaves room for the map around a value of [`NESTING`].
pub const WRITTEN_NESTING: usize = 80;
/// What a map's aliases may add to its tree, and likewise its defaults and vars together.
pub const COPIED_BYTES: usize = 128 << 20;
pub const UNITS: usize = 2_000_000;
/// An id also names a file, and file names end at 255 bytes.
pub const ID_BYTES: usize = 200;
pub const NAME_BYTES: usize = 4096;
/// A path in a command's folder. Linux allows 4,096 bytes, which must hold that folder's own path too.
pub const PATH_BYTES: usize = 3072;
pub const FILE_NAME_BYTES: usize = 255;
/// Linux passes at most 128 KiB in one argument or variable, counting the NUL at its end.
pub const WORD_BYTES: usize = (128 << 10) - 1;
/// With their pointers and the rest of [`COMMAND_BYTES`], they fit the 2 MiB that one exec usually holds.
pub const WORDS: usize = 50_000;
pub const NESTING: usize = 64;
pub const ITEMS_PER_UNIT: u64 = 10_000_000;
pub const ITEM_BYTES: usize = 100_000;
/// Of a padded number. It is wider than any that a file name holds.
pub const DIGITS: usize = 99;
pub const BATCH: u64 = 100_000;
/// The commands, environment and output names of one unit, which travel in one message.
pub const COMMAND_BYTES: usize = 1 << 20;
pub const OUTPUTS_PER_UNIT: usize = 10_000;
pub const MINUTES: f64 = 1e7;
/// Cores, or gigabytes.
pub const AMOUNT: f64 = 1e9;
/// Problems past this many are counted and not described.
pub const PROBLEMS: usize = 1000;
/// A sub-plan travels in one message, with a digest for each of its sources.
pub const SUB_PLAN_BYTES: u64 = 4 << 20;
pub const SUB_PLAN_UNITS: usize = 10_000;
pub const SUB_PLAN_SOURCES: usize = 10_000;
/// Sub-plans within sub-plans.
pub const SUB_PLAN_DEPTH: usize = 8;
/// In all of a run's sub-plans together.
pub const GRAFTED_UNITS: usize = 100_000;
/// How often a review may send work back.
pub const ROUNDS: u64 = 20;
/// Of the answer to an agent's question.
pub const ANSWER_BYTES: usize = 64 << 10;
/// How many units one review covers.
pub const REVIEWED_UNITS: usize = 100;
