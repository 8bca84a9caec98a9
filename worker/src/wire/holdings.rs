//! Telling the coordinator of the cache's large blobs.

use fanwave_blobs::Digest;
use fanwave_proto::{BLOBS_PER_MESSAGE, digest, v1};

use crate::cache::Holding;

pub fn write_holdings(holdings: &[(Digest, Holding)]) -> Vec<v1::Holdings> {
    let page = |holdings: &[(Digest, Holding)]| {
        let mut page = v1::Holdings::default();
        for &(blob, holding) in holdings {
            let list = match holding {
                Holding::Gone => &mut page.gone,
                Holding::Cached => &mut page.cached,
                Holding::Syncing => &mut page.syncing,
                Holding::Kept => &mut page.kept,
            };
            list.push(digest::encode(blob));
        }
        page
    };
    holdings.chunks(BLOBS_PER_MESSAGE).map(page).collect()
}
