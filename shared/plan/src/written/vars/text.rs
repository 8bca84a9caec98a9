//! Finding `{var.NAME}` in a string.

const OPENING: &str = "{var.";

#[derive(Debug, PartialEq)]
pub enum Piece<'t> {
    Text(&'t str),
    Var(&'t str),
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

pub fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(is_name_character)
}

/// As with `{item}`, doubled braces give the text itself, and braces after a dollar sign are the program's.
pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut done) = (Vec::new(), 0);
    for (open, _) in text.match_indices(OPENING).filter(|&(open, _)| !text[..open].ends_with('$')) {
        let rest = &text[open + OPENING.len()..];
        // What looks like part of a name is taken in, so that it is reported and not left in the text.
        let name = &rest[..rest.find(|c| !is_name_character(c) && !"-.:".contains(c)).unwrap_or(rest.len())];
        let Some(after) = rest[name.len()..].strip_prefix('}').filter(|_| !name.is_empty()) else { continue };
        let (before, end) = (&text[done..open], text.len() - after.len());
        if before.ends_with('{') && after.starts_with('}') {
            pieces.extend([Piece::Text(before), Piece::Text(&text[open + 1..end])]);
            done = end + 1;
        } else {
            pieces.extend([Piece::Text(before), Piece::Var(name)]);
            done = end;
        }
    }
    pieces.push(Piece::Text(&text[done..]));
    pieces
}

/// The variable that the text consists of, if it does.
pub fn only_var(text: &str) -> Option<&str> {
    if let [Piece::Text(""), Piece::Var(name), Piece::Text("")] = pieces(text)[..] { Some(name) } else { None }
}
