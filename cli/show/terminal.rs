//! A log as a terminal would have left it.

use avt::Terminal;
use avt::observer::Transcript;

const COLUMNS: usize = 400;
/// How far up a progress display can redraw.
const ROWS: usize = 100;
const BYTES_AT_ONCE: usize = 256;
/// A few bytes can ask for thousands of repeats, so the text may grow only by this factor and this many bytes.
const GROWTH: (usize, usize) = (8, 100_000);

/// Plain text, with no escapes and each redrawn line as it ended.
pub fn as_shown(log: &[u8]) -> String {
    let log = without_traps(&String::from_utf8_lossy(log));
    let mut terminal = Terminal::new(COLUMNS, ROWS).expect("the size is not zero");
    let mut transcript = Transcript::new();
    let mut lines = Vec::new();
    let mut room = log.len() * GROWTH.0 + GROWTH.1;
    let mut rest = log.as_str();
    while !rest.is_empty() && room > 0 {
        let (piece, later) = rest.split_at(rest.ceil_char_boundary(BYTES_AT_ONCE));
        let mut scrolled = Scrolled(0);
        let (ended, ()) = terminal.feed_with(piece, (&mut transcript, &mut scrolled));
        room = room.saturating_sub(scrolled.0.max(ended.iter().map(String::len).sum()));
        lines.extend(ended);
        rest = later;
    }
    lines.extend(transcript.finish(&terminal));
    lines.extend((!rest.is_empty()).then(|| "[fanwave: the rest repeats itself too often to be shown]".to_owned()));
    lines.join("\n")
}

/// Keeps what a terminal would swallow: the lines after an escape that never ends, and a second screen that the
/// program died on.
fn without_traps(log: &str) -> String {
    const CANCEL_AND_NEW_LINE: &str = "\x18\r\n";
    const SECOND_SCREEN: (&str, &str) = ("\x1b[?1049h", "\x1b[?1049l");
    let mut log =
        log.replace(|letter| matches!(letter, '\u{80}'..='\u{9f}'), "\u{fffd}").replace('\n', CANCEL_AND_NEW_LINE);
    if let Some(entered) = log.rfind(SECOND_SCREEN.0).filter(|&entered| !log[entered..].contains(SECOND_SCREEN.1)) {
        log.replace_range(entered..entered + SECOND_SCREEN.0.len(), "");
    }
    log
}

/// Counts the cells of the full rows that leave the screen.
struct Scrolled(usize);

impl avt::Observer for Scrolled {
    type Output = ();

    fn evicted(&mut self, _: &mut avt::Observation<'_>, row: &avt::Row) {
        self.0 += if row.wraps_to_next() { COLUMNS } else { 1 };
    }

    fn end(&mut self, _: &mut avt::Observation<'_>) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_redrawn_lines_leave_no_litter() {
        let cases = [
            ("\x1b[1mbold\x1b(B\x1b[m plain\n", "bold plain"),
            ("see \x1b]8;;https://example.org\x07-Wall\x1b]8;;\x07\n", "see -Wall"),
            ("wait |\x08/\x08-\x08done\n", "wait done"),
            ("100% long\rshort\x1b[K\nnext\r\n", "short\nnext"),
            ("outer 0\ninner 0\x1b[A\router 1\n\rinner 9\n", "outer 1\ninner 9"),
            ("\x1b]0;a title with no end\nerror: no disk\n", "\nerror: no disk"),
            ("said \u{9d} and failed\n", "said \u{fffd} and failed"),
            ("\x1b[?1049hmenu\x1b[?1049lone\n\x1b[?1049hpanic\n", "one\npanic"),
        ];
        for (log, shown) in cases {
            assert_eq!(as_shown(log.as_bytes()), shown);
        }
        let long = format!("{}\n", "é".repeat(3 * COLUMNS)).repeat(2 * ROWS);
        assert_eq!(as_shown(long.as_bytes()), long.trim_end());
    }

    #[test]
    fn repeats_cannot_blow_a_log_up() {
        for repeated in ["x\x1b[65535b", "\x1b#8\x1bc"] {
            let shown = as_shown(repeated.repeat(20_000).as_bytes());
            assert!(shown.len() < 5_000_000 && shown.ends_with("to be shown]"), "{repeated:?}");
        }
    }
}
