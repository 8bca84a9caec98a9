//! Bounding the texts that go into messages.

/// How much of a failure's message, a note or a reason is kept. A page of a report has thousands of them.
pub const MESSAGE_BYTES_KEPT: usize = 3500;

const CUT: &str = " […] ";

/// At most `most_bytes` of the text. Its middle is left out, as a message often gives its cause last.
pub fn shorten(text: String, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text;
    }
    let half = (most_bytes - CUT.len()) / 2;
    let start = &text[..text.floor_char_boundary(half)];
    let end = &text[text.ceil_char_boundary(text.len() - half)..];
    [start, CUT, end].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_text_past_the_bound_loses_its_middle() {
        assert_eq!(shorten("x".repeat(20), 20), "x".repeat(20));
        assert_eq!(shorten("abcdefghijklmnopqrstu".into(), 20), "abcdef […] pqrstu");
        assert_eq!(shorten("é".repeat(20), 18), "éé […] éé");
    }
}
