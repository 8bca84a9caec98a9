//! The hours in which a machine is the lab's, such as `mon-fri 18:00-08:00, sat-sun`.

use std::str::FromStr;
use std::time::Duration;

const DAY: usize = 24 * 60;
const WEEK: usize = 7 * DAY;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// For each minute of the week, in local time, whether it is open.
#[derive(Clone, Debug)]
pub struct Hours(Vec<bool>);

impl Hours {
    /// How long until it closes: zero while it is closed, and `None` if it never does.
    pub(crate) fn open_for(&self) -> Option<Duration> {
        let now = jiff::ZonedDateTime::now();
        let minute =
            now.weekday().to_monday_zero_offset() as usize * DAY + now.hour() as usize * 60 + now.minute() as usize;
        let minutes = self.minutes_left(minute)?;
        Some(Duration::from_secs((minutes as u64 * 60).saturating_sub(now.second() as u64)))
    }

    fn minutes_left(&self, minute: usize) -> Option<usize> {
        (0..WEEK).find(|ahead| !self.0[(minute + ahead) % WEEK])
    }
}

impl FromStr for Hours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut open = vec![false; WEEK];
        for window in text.to_lowercase().split([',', ';']) {
            let unclear = || format!("{:?} is not like `18:00-08:00`, `sat-sun` or `mon-fri 18-8`", window.trim());
            let (days, times) = window.split_at(window.find(|c: char| c.is_ascii_digit()).unwrap_or(window.len()));
            let (first, last) = if days.trim().is_empty() { (0, 6) } else { range(days, day).ok_or_else(unclear)? };
            let (from, to) = match times.trim() {
                "" if !days.trim().is_empty() => (0, DAY),
                times => range(times, minute).filter(|(from, to)| from != to).ok_or_else(unclear)?,
            };
            // A window that passes midnight belongs to the day on which it starts.
            let to = if to < from { to + DAY } else { to };
            for day in first..=if last < first { last + 7 } else { last } {
                (from..to).for_each(|minute| open[(day * DAY + minute) % WEEK] = true);
            }
        }
        Ok(Self(open))
    }
}

fn range(text: &str, read: fn(&str) -> Option<usize>) -> Option<(usize, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    read(first.trim()).zip(read(last.trim()))
}

fn day(text: &str) -> Option<usize> {
    DAYS.iter().position(|day| text.len() >= 3 && day.starts_with(text))
}

fn minute(text: &str) -> Option<usize> {
    let (hour, minute) = text.split_once(':').unwrap_or((text, "0"));
    let hour = usize::from(hour.parse::<u8>().ok()?);
    let minute = usize::from(minute.parse::<u8>().ok()?);
    Some(hour * 60 + minute).filter(|&total| minute < 60 && total <= DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_night_runs_into_the_weekend() {
        let hours: Hours = "Mon-Fri 18:00-08:00, sat-sun".parse().unwrap();
        assert_eq!(hours.minutes_left(12 * 60), Some(0), "Monday noon");
        assert_eq!(hours.minutes_left(DAY + 7 * 60), Some(60), "Tuesday at seven");
        assert_eq!(hours.minutes_left(4 * DAY + 18 * 60), Some(6 * 60 + 2 * DAY), "Friday evening");
        assert_eq!("0-24".parse::<Hours>().unwrap().minutes_left(0), None);
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "nights", "9", "25-3", "mon 8:75-9"] {
            assert!(text.parse::<Hours>().is_err(), "{text}");
        }
    }
}
