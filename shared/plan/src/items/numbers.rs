//! Ranges of whole numbers, as frames are written: `[1, 600, 10]` or `0001-0009,0020-0600x10`.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "a range is [FIRST, LAST], [FIRST, LAST, STEP] or text such as \"0001-0009,0020-0600x10\""
)]
pub enum Numbers {
    Between(i64, i64),
    Stepped(i64, i64, i64),
    /// Numbers and spans with commas between them. Each keeps its leading zeros.
    Written(String),
}

/// `7`, `1-600` or `0001-0600x10`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    first: i64,
    last: i64,
    step: i64,
    /// Shorter numbers get zeros before them.
    width: usize,
}

impl FromStr for Span {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let malformed = |_| format!("{written:.40?} is not a number or a range, such as 7, 1-600 or 0001-0600x10");
        let (ends, step) = written.split_once(['x', 'X']).unwrap_or((written, "1"));
        let ends = ends.trim();
        // A dash at the start is a minus sign.
        let dash = ends.match_indices('-').map(|(at, _)| at).find(|&at| at > 0);
        let (first, last) = dash.map_or((ends, ends), |at| (ends[..at].trim(), ends[at + 1..].trim()));
        let is_padded = |end: &&str| end.trim_start_matches('-').starts_with('0') && end.len() > 1;
        Ok(Self {
            first: first.parse().map_err(malformed)?,
            last: last.parse().map_err(malformed)?,
            step: step.trim().parse().map_err(malformed)?,
            width: [first, last].into_iter().find(is_padded).map_or(0, str::len),
        })
    }
}

impl Span {
    fn count(self) -> u64 {
        (self.last.abs_diff(self.first) / self.step.unsigned_abs().max(1)).saturating_add(1)
    }

    fn numbers(self) -> impl Iterator<Item = i64> {
        (self.first..=self.last).step_by(self.step.max(1) as usize)
    }

    pub fn contains(self, number: i64) -> bool {
        (self.first..=self.last).contains(&number)
            && number.abs_diff(self.first).is_multiple_of(self.step.unsigned_abs())
    }

    fn check(self) -> Result<(), String> {
        let Self { first, last, step, width } = self;
        if first > last {
            Err(format!("the range runs backwards, from {first} to {last}"))
        } else if step < 1 {
            Err(format!("the range has the step {step}, which must be 1 or more"))
        } else if width > limits::DIGITS {
            Err(format!("the range is padded to more than {} digits", limits::DIGITS))
        } else {
            Ok(())
        }
    }
}

impl FromStr for Numbers {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let numbers = Self::Written(written.into());
        Ok(match numbers.spans()?[..] {
            [Span { first, last, step: 1, width: 0 }] => Self::Between(first, last),
            _ => numbers,
        })
    }
}

impl Numbers {
    fn spans(&self) -> Result<Vec<Span>, String> {
        match *self {
            Self::Between(first, last) => Ok(vec![Span { first, last, step: 1, width: 0 }]),
            Self::Stepped(first, last, step) => Ok(vec![Span { first, last, step, width: 0 }]),
            Self::Written(ref written) if written.len() > limits::ITEM_BYTES => {
                Err(format!("the range is longer than the limit of {} bytes; list its numbers", limits::ITEM_BYTES))
            }
            Self::Written(ref written) => written.split(',').map(str::parse).collect(),
        }
    }

    pub(super) fn count(&self) -> u64 {
        self.spans().unwrap_or_default().into_iter().map(Span::count).fold(0, u64::saturating_add)
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = String> + use<> {
        let of_span = |span: Span| span.numbers().map(move |number| format!("{number:0width$}", width = span.width));
        self.spans().unwrap_or_default().into_iter().flat_map(of_span)
    }

    /// Call once the count is known to be within the limit.
    pub(super) fn check(&self) -> Result<(), String> {
        let spans = self.spans()?;
        spans.iter().try_for_each(|span| span.check())?;
        if spans.is_sorted_by(|earlier, later| earlier.last < later.first) {
            return Ok(());
        }
        let mut numbers: Vec<i64> = spans.into_iter().flat_map(Span::numbers).collect();
        numbers.sort_unstable();
        match numbers.array_windows().find(|[one, next]| one == next) {
            Some([twice, _]) => Err(format!("the range has {twice} twice")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(written: &str) -> Result<String, String> {
        let numbers: Numbers = written.parse()?;
        numbers.check()?;
        assert_eq!(numbers.count(), numbers.texts().count() as u64);
        Ok(numbers.texts().collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn numbers_keep_their_padding_and_their_order() {
        assert_eq!(texts("0008-0010").unwrap(), "0008 0009 0010");
        assert_eq!(texts(" 40 , 1-10X4").unwrap(), "40 1 5 9");
        assert_eq!(texts("-2--1,0").unwrap(), "-2 -1 0");
        assert_eq!(texts("1-5x2,2-4x2").unwrap(), "1 3 5 2 4");
    }

    #[test]
    fn a_faulty_range_is_named() {
        for (written, cause) in [("9-1", "backwards"), ("1-9x0", "step"), ("1-5,5", "twice"), ("1..9", "not a number")]
        {
            assert!(texts(written).unwrap_err().contains(cause), "{written}");
        }
    }
}
