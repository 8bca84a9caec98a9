//! Two units that may run at once must not write the same path, or one inside the other.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use unicode_normalization::UnicodeNormalization;

use super::Faults;
use crate::{Name, Plan, UnitId};

/// Whether symbolic links on this machine count when paths are compared. They do where the
/// units will write, and mean nothing on a coordinator.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Links {
    Follow,
    Ignore,
    /// Ignored, and paths are relative to the root of a worktree, as in a writer's sub-plan.
    InWorktree,
}

pub(crate) const UNORDERED: &str = "with no chain of dependencies between them";

struct Write<'a> {
    /// The folded components, each followed by a NUL, so a folder sorts just before its contents.
    key: Name,
    wave: u32,
    unit: UnitId,
    path: &'a str,
}

pub(super) fn check(plan: &Plan, links: Links, faults: &mut Faults<'_>) {
    let mut resolver = Resolver { links, folders: HashMap::default() };
    let mut writes = Vec::new();
    for unit in plan.ids() {
        let wave = plan[unit].wave;
        let own = plan[unit].paths.iter().filter(|path| !plan.tree_rules.is_shared(path));
        writes.extend(own.map(|path| Write { key: resolver.key(path), wave, unit, path }));
    }
    writes.sort_unstable_by(|a, b| (&a.key, a.wave, a.unit).cmp(&(&b.key, b.wave, b.unit)));
    let pairs = neighbours(&writes);
    if pairs.is_empty() {
        return;
    }
    for (first, second) in Chains::new(plan).unordered(pairs) {
        let (other, theirs, ours) = (&plan[first.unit].id, first.path, second.path);
        let message = format!("it writes {ours:?} and {other} writes {theirs:?}, {UNORDERED}");
        faults.add(second.unit, &plan[second.unit].id, &["paths", ours], message);
    }
}

/// The pairs whose order implies that of all overlapping writes: successive writers of one path,
/// and each writer with the two nearest in time of every enclosing folder. The first of a pair
/// is the one that many pairs can have in common.
fn neighbours<'w, 'a>(writes: &'w [Write<'a>]) -> Vec<(&'w Write<'a>, &'w Write<'a>)> {
    let (mut pairs, mut folders) = (Vec::new(), Vec::<&[Write]>::new());
    for same in writes.chunk_by(|a, b| a.key == b.key) {
        pairs.extend(same.windows(2).map(|pair| (&pair[0], &pair[1])));
        folders.retain(|folder| same[0].key.starts_with(folder[0].key.as_str()));
        for (folder, write) in folders.iter().flat_map(|folder| same.iter().map(move |write| (folder, write))) {
            let after = folder.partition_point(|outer| outer.wave < write.wave);
            pairs.extend(folder[after.saturating_sub(1)..].iter().take(1 + after.min(1)).map(|outer| (outer, write)));
        }
        folders.push(same);
    }
    pairs.retain(|(a, b)| a.unit != b.unit);
    pairs
}

/// Answers whether a chain of dependencies joins two units.
struct Chains<'p> {
    plan: &'p Plan,
    /// Each unit's span in a spanning forest. A span inside another proves a chain at once.
    spans: Vec<(u32, u32)>,
    reached_from: Vec<Option<UnitId>>,
}

impl<'p> Chains<'p> {
    fn new(plan: &'p Plan) -> Self {
        let parent = |unit: UnitId| plan[unit].deps.iter().copied().max_by_key(|&dep| plan[dep].wave);
        let mut sizes = vec![1u32; plan.units.len()];
        for &unit in plan.order().iter().rev() {
            if let Some(parent) = parent(unit) {
                sizes[parent.index()] += sizes[unit.index()];
            }
        }
        let (mut spans, mut next_child, mut next_root) = (vec![(0, 0); sizes.len()], vec![0; sizes.len()], 0);
        for &unit in plan.order() {
            let next = parent(unit).map_or(&mut next_root, |parent| &mut next_child[parent.index()]);
            let start = *next;
            *next += sizes[unit.index()];
            (spans[unit.index()], next_child[unit.index()]) = ((start, start + sizes[unit.index()]), start + 1);
        }
        Self { plan, spans, reached_from: vec![None; sizes.len()] }
    }

    fn unordered<'w, 'a>(
        mut self,
        mut pairs: Vec<(&'w Write<'a>, &'w Write<'a>)>,
    ) -> Vec<(&'w Write<'a>, &'w Write<'a>)> {
        pairs.retain(|(a, b)| {
            let (a, b) = (self.spans[a.unit.index()], self.spans[b.unit.index()]);
            a.1 <= b.0 || b.1 <= a.0
        });
        pairs.sort_by_key(|(pivot, _)| pivot.unit);
        let mut unordered = Vec::new();
        for group in pairs.chunk_by(|a, b| a.0.unit == b.0.unit) {
            let pivot = group[0].0.unit;
            let waves = || group.iter().map(|(_, other)| other.wave);
            let within = waves().min().unwrap_or(0).min(self.plan[pivot].wave)
                ..=waves().max().unwrap_or(0).max(self.plan[pivot].wave);
            self.reach(pivot, &within, |plan, unit| plan.readers(unit));
            self.reach(pivot, &within, |plan, unit| &plan[unit].deps);
            unordered.extend(group.iter().filter(|(_, other)| self.reached_from[other.unit.index()] != Some(pivot)));
        }
        unordered
    }

    fn reach(&mut self, pivot: UnitId, waves: &std::ops::RangeInclusive<u32>, step: fn(&Plan, UnitId) -> &[UnitId]) {
        let mut open = vec![pivot];
        while let Some(unit) = open.pop() {
            for &next in step(self.plan, unit) {
                if waves.contains(&self.plan[next].wave)
                    && self.reached_from[next.index()].replace(pivot) != Some(pivot)
                {
                    open.push(next);
                }
            }
        }
    }
}

struct Resolver<'a> {
    links: Links,
    /// Each folder's real path, and whether a link could be inside it.
    folders: HashMap<&'a Path, (PathBuf, bool)>,
}

impl<'a> Resolver<'a> {
    fn key(&mut self, path: &'a str) -> Name {
        let real =
            if self.links == Links::Follow && path.starts_with('/') { self.follow(Path::new(path)) } else { None };
        let path = real.as_deref().and_then(Path::to_str).unwrap_or(path);
        // A path in the repository is kept apart from an absolute one with the same words.
        let mut key = Name::from(if path.starts_with('/') { "/\0" } else { ".\0" });
        for part in path.split('/') {
            match part {
                "" | "." => continue,
                ".." => key.truncate(key.trim_end_matches('\0').rfind('\0').map_or(0, |end| end + 1)),
                _ if part.is_ascii() => key.extend(part.chars().map(|c| c.to_ascii_lowercase()).chain(['\0'])),
                _ => key.extend(caseless::Caseless::default_case_fold(part.nfd()).nfd().chain(['\0'])),
            }
        }
        key
    }

    fn follow(&mut self, path: &'a Path) -> Option<PathBuf> {
        let folder = path.parent()?;
        let (real, has_links) = self.folders.entry(folder).or_insert_with(|| {
            let mut entries = folder.read_dir().into_iter().flatten().flatten();
            (real_path(folder), entries.any(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())))
        });
        match (*has_links, real.as_os_str() == folder.as_os_str()) {
            (true, _) => Some(real_path(path)),
            (false, true) => None,
            (false, false) => Some(real.join(path.strip_prefix(folder).ok()?)),
        }
    }
}

/// Resolves the links in as much of `path` as exists.
pub fn real_path(path: &Path) -> PathBuf {
    let resolved =
        path.ancestors().find_map(|folder| Some((folder.canonicalize().ok()?, path.strip_prefix(folder).ok()?)));
    resolved.map_or_else(|| path.into(), |(real, rest)| real.components().chain(rest.components()).collect())
}
