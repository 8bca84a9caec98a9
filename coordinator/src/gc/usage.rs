//! How much of a store each run takes.

use std::path::PathBuf;

use fanwave_blobs::Digest;
use fanwave_proto::v1;
use foldhash::{HashMap, HashSet};

use super::named::Named;
use super::runs_in;
use crate::store::{Blobs, Paths};
use crate::{actions, views};

#[derive(Clone, Copy, PartialEq)]
enum Users {
    /// By its position in the list.
    OneRun(usize),
    SeveralRuns,
}

/// `journals` must be all of those that use the blobs at `paths`.
pub fn measure(journals: &[PathBuf], paths: &Paths) -> anyhow::Result<v1::DiskUse> {
    let blobs = Blobs::new(paths);
    let files = blobs.files.files().filter_map(|(digest, ..)| digest);
    let stored: HashSet<Digest> =
        files.chain(blobs.library.all_blobs()?.into_iter().filter_map(|(digest, _)| digest)).collect();
    let stored_of =
        |named: Named| -> HashSet<Digest> { named.blobs.into_iter().filter(|blob| stored.contains(blob)).collect() };

    let mut runs = Vec::new();
    let mut users: HashMap<Digest, Users> = HashMap::default();
    for path in journals {
        let (journal, rows) = runs_in(path)?;
        for row in rows {
            let own = stored_of(Named::by(&journal, &row, &blobs));
            for &blob in &own {
                users.entry(blob).and_modify(|users| *users = Users::SeveralRuns).or_insert(Users::OneRun(runs.len()));
            }
            let v1::RunSummary { run, name, title, user, state, .. } = views::stored_summary(&row);
            let pinned = actions::is_pinned(&journal.actions(row.id())?);
            runs.push(v1::RunDiskUse {
                run,
                name: name.unwrap_or(title),
                user,
                state,
                pinned,
                bytes: bytes_in(&own),
                own_bytes: 0,
            });
        }
    }
    let mut cached = HashSet::default();
    for (product, _) in blobs.library.all_cached()? {
        cached.extend(stored_of(Named::by_cached(&product, &blobs)));
    }
    for (blob, users) in users {
        if let Users::OneRun(position) = users
            && !cached.contains(&blob)
        {
            runs[position].own_bytes += blob.size;
        }
    }
    runs.sort_by_key(|run| std::cmp::Reverse(run.bytes));
    Ok(v1::DiskUse { runs, cached_bytes: bytes_in(&cached), total_bytes: bytes_in(&stored) })
}

fn bytes_in(blobs: &HashSet<Digest>) -> u64 {
    blobs.iter().map(|blob| blob.size).sum()
}
