//! Output that keeps its head and its tail, however long it gets.

use std::collections::VecDeque;

const GAP_OPENS: &str = "\n[fanwave: ";
const GAP_CLOSES: &str = " bytes left out]\n";

/// A log keeps this much of its start, and as much of its end.
pub const LOG_KEEPS: usize = 512 << 10;

/// Where a finished log says that bytes were left out, and how many.
pub fn gap_in_log(log: &[u8]) -> Option<(std::ops::Range<usize>, u64)> {
    let gap = LOG_KEEPS..log.len().checked_sub(LOG_KEEPS)?;
    let line = str::from_utf8(log.get(gap.clone())?).ok()?;
    Some((gap, line.strip_prefix(GAP_OPENS)?.strip_suffix(GAP_CLOSES)?.parse().ok()?))
}

pub struct Capped {
    /// The size of the head, and of the tail.
    keep: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
}

impl Capped {
    pub fn new(keep: usize) -> Self {
        Self { keep, head: Vec::new(), tail: VecDeque::new(), total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.keep - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(self.keep)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(self.keep));
        self.tail.extend(rest);
    }

    /// How many bytes have been pushed.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// What is kept of the bytes from `offset` on, with a line where some were left out.
    pub fn since(&self, offset: u64) -> Vec<u8> {
        let mut bytes = self.head[offset.min(self.head.len() as u64) as usize..].to_vec();
        let tail_start = self.total - self.tail.len() as u64;
        let left_out = tail_start.saturating_sub(offset.max(self.head.len() as u64));
        if left_out > 0 {
            bytes.extend(format!("{GAP_OPENS}{left_out}{GAP_CLOSES}").bytes());
        }
        bytes.extend(self.tail.iter().skip(offset.saturating_sub(tail_start) as usize));
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_is_left_out_and_a_reader_can_follow() {
        let mut log = Capped::new(4);
        log.push(b"abcdef");
        assert_eq!(log.since(0), b"abcdef");
        log.push(b"ghijklmn");
        assert_eq!(log.since(0), b"abcd\n[fanwave: 6 bytes left out]\nklmn");
        assert_eq!(log.since(6), b"\n[fanwave: 4 bytes left out]\nklmn");
        assert_eq!(log.since(12), b"mn");
        assert_eq!(log.since(14), b"");
    }
}
