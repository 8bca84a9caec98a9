//! The limits that control groups, version 1 or 2, put on this process. A limit on any ancestor counts.

use std::path::{Path, PathBuf};

/// Each group's folder, with the mount that it is under.
pub struct ControlGroups(pub Vec<(PathBuf, PathBuf)>);

/// Version 1 writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 60;

fn number(folder: &Path, file: &str, word: usize) -> Option<u64> {
    std::fs::read_to_string(folder.join(file))
        .ok()?
        .split_whitespace()
        .nth(word)?
        .parse()
        .ok()
        .filter(|&number| number < UNLIMITED)
}

impl ControlGroups {
    fn folders(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().flat_map(|(group, mount)| group.ancestors().take_while(move |folder| folder.starts_with(mount)))
    }

    pub fn millicores(&self) -> Option<u64> {
        let quota = |folder: &Path| {
            let v2 = || number(folder, "cpu.max", 0).zip(number(folder, "cpu.max", 1));
            let v1 = || number(folder, "cpu.cfs_quota_us", 0).zip(number(folder, "cpu.cfs_period_us", 0));
            v2().or_else(v1).and_then(|(quota, period)| (quota * 1000).checked_div(period))
        };
        self.folders().filter_map(quota).min()
    }

    /// Whether the kernel kills all of the group's processes when one of them runs it out of memory.
    pub fn is_killed_together(&self) -> bool {
        self.folders().any(|folder| number(folder, "memory.oom.group", 0) == Some(1))
    }

    /// The tightest limit, and the least room under any. The caches that the kernel can drop count as room.
    pub fn memory(&self) -> Option<(u64, u64)> {
        const VERSIONS: [(&str, &str, &[&str]); 2] = [
            ("memory.max", "memory.current", &["active_file", "inactive_file", "slab_reclaimable"]),
            ("memory.limit_in_bytes", "memory.usage_in_bytes", &["total_active_file", "total_inactive_file"]),
        ];
        let limited = |folder: &Path, (limit, usage, cache): (&str, &str, &[&str])| {
            let limit = number(folder, limit, 0)?;
            let stat = std::fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
            let lines = stat.lines().filter_map(|line| line.split_once(' ')).filter(|(name, _)| cache.contains(name));
            let cached: u64 = lines.filter_map(|(_, bytes)| bytes.parse::<u64>().ok()).sum();
            Some((limit, limit.saturating_sub(number(folder, usage, 0)?.saturating_sub(cached))))
        };
        let limits =
            self.folders().flat_map(|folder| VERSIONS.into_iter().filter_map(move |version| limited(folder, version)));
        limits.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(leaf: &str, files: &[(&str, &str)]) -> (Option<u64>, Option<(u64, u64)>) {
        let mount = tempfile::tempdir().unwrap();
        for (path, content) in files {
            std::fs::create_dir_all(mount.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(mount.path().join(path), content).unwrap();
        }
        let groups = ControlGroups(vec![(mount.path().join(leaf), mount.path().into())]);
        (groups.millicores(), groups.memory())
    }

    #[test]
    fn an_unlimited_leaf_is_held_to_its_parents_limits_in_version_2() {
        let files = [
            ("pod/cpu.max", "200000 100000\n"),
            ("pod/memory.max", "1000\n"),
            ("pod/memory.current", "900\n"),
            ("pod/memory.stat", "anon 300\nactive_file 100\ninactive_file 450\nslab_reclaimable 50\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("pod/app/memory.max", "max\n"),
            ("pod/app/memory.current", "10\n"),
        ];
        assert_eq!(limits("pod/app", &files), (Some(2000), Some((1000, 700))));
    }

    #[test]
    fn a_container_sees_its_version_1_group_at_the_mount() {
        let files = [
            ("cpu.cfs_quota_us", "150000\n"),
            ("cpu.cfs_period_us", "100000\n"),
            ("memory.limit_in_bytes", "4000\n"),
            ("memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(limits("docker/abc", &files), (Some(1500), Some((4000, 3000))));
    }

    #[test]
    fn version_1_without_limits_has_none() {
        let files = [
            ("cpu.cfs_quota_us", "-1\n"),
            ("cpu.cfs_period_us", "100000\n"),
            ("memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(limits("", &files), (None, None));
    }
}
