//! Dividing items into batches. Where an earlier run has a result for some items together, they are
//! put together again, so that a new item does not shift every batch after it.

use serde::{Deserialize, Serialize};

/// Any large odd number.
const BASE: u128 = 0x2d35_8dcc_aa6c_78a5_8bb8_4b93_962e_acc9;

/// Stands for some items in order, by their marks. It is part of stored reuse keys. It is a
/// polynomial, so that every run of items in a list can be tried at the cost of one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Window {
    hash: u128,
    count: usize,
}

fn extend(hash: u128, mark: u128) -> u128 {
    hash.wrapping_mul(BASE).wrapping_add(mark)
}

impl Window {
    pub fn of(marks: &[u128]) -> Self {
        Self { hash: marks.iter().copied().fold(0, extend), count: marks.len() }
    }

    pub fn item_count(self) -> usize {
        self.count
    }
}

/// Says whether there is an earlier result for a batch of these items.
pub type IsKnown<'a> = &'a dyn Fn(Window) -> bool;

/// The items that belong to no known batch so far: each one's position, and the hash of all up to it.
#[derive(Default)]
struct Unmatched(Vec<(usize, u128)>);

impl Unmatched {
    fn hash_of_first(&self, count: usize) -> u128 {
        self.0[..count].last().map_or(0, |(_, hash)| *hash)
    }

    fn push(&mut self, position: usize, mark: u128) {
        self.0.push((position, extend(self.hash_of_first(self.0.len()), mark)));
    }

    /// Takes the last `count` if they are a known batch.
    fn take_if_known(&mut self, count: usize, is_known: IsKnown<'_>) -> Option<Vec<usize>> {
        let before = self.0.len().checked_sub(count)?;
        let shifted = self.hash_of_first(before).wrapping_mul(BASE.wrapping_pow(count as u32));
        let window = Window { hash: self.hash_of_first(self.0.len()).wrapping_sub(shifted), count };
        is_known(window).then(|| self.0.drain(before..).map(|(position, _)| position).collect())
    }
}

/// The positions in each known batch, and the positions that are in none.
fn match_known(marks: &[u128], size: usize, is_whole: bool, is_known: IsKnown<'_>) -> (Vec<Vec<usize>>, Vec<usize>) {
    let mut known = Vec::new();
    let mut unmatched = Unmatched::default();
    for (position, &mark) in marks.iter().enumerate() {
        unmatched.push(position, mark);
        known.extend(unmatched.take_if_known(size, is_known));
    }
    // What was left over at the end of an earlier run made a short batch.
    while is_whole && let Some(short) = (1..size).rev().find_map(|count| unmatched.take_if_known(count, is_known)) {
        known.push(short);
    }
    (known, unmatched.0.into_iter().map(|(position, _)| position).collect())
}

/// Where the batches of a list must start, beside every `size` items after each of these.
pub fn batch_starts(marks: &[u128], size: u32, is_known: IsKnown<'_>) -> Vec<u32> {
    let (known, _) = match_known(marks, size as usize, true, is_known);
    let mut ends: Vec<usize> = known.iter().flat_map(|batch| [batch[0], batch[batch.len() - 1] + 1]).collect();
    ends.sort_unstable();
    let mut starts: Vec<u32> = Vec::new();
    for end in ends.into_iter().filter(|&end| end < marks.len()).map(|end| end as u32) {
        if !(end - starts.last().unwrap_or(&0)).is_multiple_of(size) {
            starts.push(end);
        }
    }
    starts
}

/// Some of the files that one batch of a stream's source has made, counted among those that the glob matches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// That batch's first item.
    pub batch: u32,
    pub skip: u32,
    /// [`u32::MAX`] stands for all, before they have been counted.
    pub count: u32,
}

impl Piece {
    /// Its own among all the files of its batch.
    pub fn of<T>(self, files: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        files.into_iter().skip(self.skip as usize).take(self.count as usize)
    }
}

/// What a stream's source has made, and the streamed unit has not taken yet.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// In the source's order. Between two stretches lies a batch that has not ended. No batch of the
    /// streamed unit spans that, so another run can find the same batches whatever its timing.
    pub(crate) stretches: Vec<Vec<Piece>>,
    pub(crate) batch_size: u32,
    /// How many more items the unit may have.
    pub(crate) room: u32,
    /// Nothing will follow.
    pub(crate) is_last: bool,
}

/// Items that a streamed unit takes from its backlog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Arrival {
    /// Each starts a new batch.
    pub(crate) sections: Vec<Vec<Piece>>,
    /// The source's batches that have nothing more to give.
    pub(crate) emptied: Vec<u32>,
    /// What is left of those that have given some of their files.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) rest: Vec<Piece>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_last: bool,
}

/// Joins neighbouring files into one piece.
fn pieces_of(files: impl IntoIterator<Item = Piece>) -> Vec<Piece> {
    let mut pieces: Vec<Piece> = Vec::new();
    for file in files {
        match pieces.last_mut() {
            Some(last) if last.batch == file.batch && last.skip + last.count == file.skip => last.count += 1,
            _ => pieces.push(file),
        }
    }
    pieces
}

impl Backlog {
    /// The source's batches, each by its first item.
    pub fn batches(&self) -> impl Iterator<Item = u32> {
        self.stretches.iter().flatten().map(|piece| piece.batch)
    }

    /// Takes all the full batches, and at the end the rest. `marks_of` gives a mark for each matching
    /// file of one of [`Backlog::batches`].
    pub fn divide(
        &self,
        mut marks_of: impl FnMut(u32) -> Result<Vec<u128>, String>,
        is_known: Option<IsKnown<'_>>,
    ) -> Result<Arrival, String> {
        let mut arrival = Arrival { is_last: self.is_last, ..Arrival::default() };
        let mut room = self.room as usize;
        for stretch in &self.stretches {
            let mut files = Vec::new();
            let mut marks = Vec::new();
            for piece in stretch {
                for (mark, skip) in piece.of(marks_of(piece.batch)?.into_iter().zip(0..)) {
                    files.push(Piece { skip, count: 1, ..*piece });
                    marks.push(mark);
                }
            }
            let (sections, kept) = self.split(&marks, is_known);
            for mut section in sections {
                section.truncate(room);
                room -= section.len();
                if !section.is_empty() {
                    arrival.sections.push(pieces_of(section.into_iter().map(|position| files[position])));
                }
            }
            arrival.note_rest(stretch, &pieces_of(kept.into_iter().map(|position| files[position])), &pieces_of(files));
        }
        Ok(arrival)
    }

    /// The positions in each section that is taken now, and those that stay.
    fn split(&self, marks: &[u128], is_known: Option<IsKnown<'_>>) -> (Vec<Vec<usize>>, Vec<usize>) {
        let size = self.batch_size as usize;
        let is_known = is_known.filter(|_| size > 1);
        let (mut sections, mut others) = match is_known {
            Some(is_known) => match_known(marks, size, self.is_last, is_known),
            None => (Vec::new(), (0..marks.len()).collect()),
        };
        // The last few may be the start of a known batch whose end is on its way.
        let held_back = if is_known.is_some() { size - 1 } else { 0 };
        let full = others.len().saturating_sub(held_back) / size * size;
        let kept = others.split_off(if self.is_last { others.len() } else { full });
        sections.push(others);
        (sections, kept)
    }
}

impl Arrival {
    /// `kept` is the part of `found` that stays, and both are in the order of `stretch`.
    fn note_rest(&mut self, stretch: &[Piece], kept: &[Piece], found: &[Piece]) {
        let of_batch = |pieces: &[Piece], batch: u32| {
            pieces[pieces.partition_point(|own| own.batch < batch)..pieces.partition_point(|own| own.batch <= batch)]
                .to_vec()
        };
        for pieces in stretch.chunk_by(|a, b| a.batch == b.batch) {
            let batch = pieces[0].batch;
            let left = of_batch(kept, batch);
            if left.is_empty() {
                self.emptied.push(batch);
            } else if left != of_batch(found, batch) {
                self.rest.extend(left);
            }
        }
    }

    /// Whether it changes nothing.
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn item_count(&self) -> u64 {
        self.sections.iter().flatten().map(|piece| u64::from(piece.count)).sum()
    }
}

/// What is asked about a unit before it has more batches.
#[derive(Clone, Debug)]
pub enum Undivided {
    /// Its list has this many items.
    List(u32),
    Stream(Backlog),
}

#[derive(Clone, Debug)]
pub enum Division {
    /// See [`batch_starts`].
    Starts(Vec<u32>),
    /// Or why its source's outputs cannot be items.
    Arrived(Result<Arrival, String>),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batches(marks: &[u128], size: u32, earlier: &[Vec<u128>]) -> Vec<Vec<u128>> {
        let starts = batch_starts(marks, size, &|window| earlier.iter().any(|batch| Window::of(batch) == window));
        let ends: Vec<usize> =
            [0].into_iter().chain(starts).chain([marks.len() as u32]).map(|end| end as usize).collect();
        ends.array_windows().flat_map(|&[start, end]| marks[start..end].chunks(size as usize)).map(Vec::from).collect()
    }

    #[test]
    fn a_new_item_anywhere_redoes_no_more_than_its_own_batch() {
        let marks: Vec<u128> = (1..=23).collect();
        let earlier = batches(&marks, 5, &[]);
        assert_eq!(earlier.iter().map(Vec::len).collect::<Vec<_>>(), [5, 5, 5, 5, 3]);
        for position in 0..=marks.len() {
            let mut more = marks.clone();
            more.insert(position, 99);
            let now = batches(&more, 5, &earlier);
            assert_eq!(now.concat(), more);
            let lost = earlier.iter().filter(|batch| !now.contains(batch)).count();
            assert!(lost <= 1, "{lost} batches are lost to an item at {position}");
        }
    }
}
