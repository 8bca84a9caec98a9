//! The books on large blobs: who has each, who is fetching it from whom, and what has been ordered.
//! The decisions that are made from them are in `machine`.

mod copies;
mod reach;
mod routes;
mod tally;
mod transfers;

pub use copies::Holding;
pub(crate) use copies::{Copies, are_two};
pub(crate) use reach::Reach;
pub use routes::Node;
pub(crate) use routes::{Route, Routes};
pub use tally::Move;
pub(crate) use tally::Tally;
pub(crate) use transfers::Transfers;
pub use transfers::{Priority, Transfer, TransferFault};

#[derive(Default)]
pub(crate) struct Moves {
    pub copies: Copies,
    pub reach: Reach,
    pub routes: Routes,
    pub tally: Tally,
    pub transfers: Transfers,
}
