//! The edges of a graph, from each node to those that depend on it.

use super::UnitId;

/// For each node, the nodes that depend on it.
#[derive(Clone, Debug, Default)]
pub struct Readers {
    starts: Vec<u32>,
    readers: Vec<UnitId>,
}

impl Readers {
    pub fn new<'a>(count: usize, deps: impl Fn(UnitId) -> &'a [UnitId]) -> Self {
        let nodes = || (0..count as u32).map(UnitId);
        let mut starts = vec![0u32; count + 1];
        for dep in nodes().flat_map(&deps) {
            starts[dep.index()] += 1;
        }
        // Each entry becomes the end of its run, and falls to the start as the run is filled.
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut readers = vec![UnitId(0); total as usize];
        for node in nodes().rev() {
            for dep in deps(node) {
                starts[dep.index()] -= 1;
                readers[starts[dep.index()] as usize] = node;
            }
        }
        Self { starts, readers }
    }

    /// Adds the nodes of a separate graph after these.
    pub fn append(&mut self, other: &Self) {
        let first_node = self.starts.len() as u32 - 1;
        let first_reader = self.readers.len() as u32;
        self.starts.extend(other.starts[1..].iter().map(|start| start + first_reader));
        self.readers.extend(other.readers.iter().map(|reader| UnitId(reader.0 + first_node)));
    }

    pub fn of(&self, node: UnitId) -> &[UnitId] {
        &self.readers[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    /// The nodes with their waves, wave by wave. Those in or behind a cycle are left out.
    pub fn waves(&self) -> Vec<(UnitId, u32)> {
        let mut waiting = vec![0u32; self.starts.len() - 1];
        for reader in &self.readers {
            waiting[reader.index()] += 1;
        }
        let roots = (0..).map(UnitId).zip(&waiting).filter(|(_, deps)| **deps == 0);
        let mut order: Vec<(UnitId, u32)> = roots.map(|(node, _)| (node, 0)).collect();
        let mut next = 0;
        while let Some(&(node, wave)) = order.get(next) {
            next += 1;
            for &reader in self.of(node) {
                waiting[reader.index()] -= 1;
                if waiting[reader.index()] == 0 {
                    order.push((reader, wave + 1));
                }
            }
        }
        order
    }
}
