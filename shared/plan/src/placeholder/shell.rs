//! Following a shell script's quotes, so that a reference to a variable can be put anywhere in it.
//!
//! The script is never given the item's text. If this reads a script wrongly, the worst result is
//! a reference with the wrong quotes.

use std::collections::VecDeque;

use super::roles::Role;

#[derive(Clone, Copy, Default, PartialEq)]
enum Quoting {
    #[default]
    None,
    Single,
    Double,
    /// `$'…'`
    Escaped,
    Comment,
    Arithmetic,
    Document,
}

struct Document {
    delimiter: String,
    expands: bool,
    role: Role,
}

/// The script itself, or a part of it in `$(…)`, backquotes or a here-document.
#[derive(Default)]
struct Frame {
    quoting: Quoting,
    in_backquotes: bool,
    open_parentheses: usize,
    /// The finished words of the present command, and the one being read, without their quotes.
    words: Vec<String>,
    word: String,
    word_has_quotes: bool,
    /// Present if the word being read follows a `<` or a `>`, and so is no argument.
    redirection: Option<Redirection>,
    /// Inside a `case`, a `)` ends a pattern.
    open_cases: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Redirection {
    File,
    HereDocument,
    HereString,
}

impl Frame {
    fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    /// Of the word being read.
    fn role(&self) -> Role {
        match self.redirection {
            Some(Redirection::HereString) => Role::of_input(&self.words()),
            Some(_) => Role::Argument,
            // This is how a user asks for each item to be run as a command.
            None if self.words == ["eval"] && self.word.is_empty() => Role::Argument,
            None => Role::after(&self.words()),
        }
    }
}

#[derive(Default)]
pub struct Script {
    text: String,
    /// The frames around `frame`, outermost first.
    outer: Vec<Frame>,
    frame: Frame,
    after_backslash: bool,
    /// The first is being read once the line that named it has ended.
    documents: VecDeque<Document>,
}

impl Script {
    pub fn into_text(self) -> String {
        self.text
    }

    pub fn is_at_word_start(&self) -> bool {
        self.text.is_empty() || self.text.ends_with([' ', '\t', '\n', '"', '\'', '`', '(', ';', '|', '&'])
    }

    pub fn push_text(&mut self, text: &str) {
        for c in text.chars() {
            self.read(c);
            self.text.push(c);
        }
    }

    /// Adds a reference to a variable, and says what its value is then taken for.
    pub fn push_reference(&mut self, variable: &str) -> Result<Role, &'static str> {
        if self.after_backslash {
            self.push_text("\\");
        }
        let (reference, role) = self.reference(variable)?;
        let role = if role == Role::Argument { self.role_of_output() } else { role };
        self.push_text(&reference);
        Ok(role)
    }

    /// Inside `$(…)`, what the command's output is taken for. That may hold the value, as with `basename`.
    fn role_of_output(&self) -> Role {
        let role_in = |frame: &Frame| match (frame.quoting, self.documents.front()) {
            (Quoting::Document, Some(document)) => document.role,
            _ => frame.role(),
        };
        // The frame around a here-document has ended its command, and has no words.
        match self.outer.iter().map(role_in).find(|&role| role != Role::Argument) {
            Some(Role::Script) => Role::RelayedShell,
            other => other.unwrap_or(Role::Argument),
        }
    }

    fn reference(&self, variable: &str) -> Result<(String, Role), &'static str> {
        // With `?`, a shell that was not passed the variable says so.
        let (bare, frame) = (format!("${{{variable}?}}"), &self.frame);
        let role = match frame.quoting {
            Quoting::Comment => return Ok((bare, Role::Argument)),
            Quoting::Arithmetic => return Ok((bare, Role::RelayedShell)),
            Quoting::Document => {
                let document = self.documents.front().filter(|document| document.expands);
                let document = document
                    .ok_or("it stands in a here-document whose delimiter is quoted, where no variable is read")?;
                return Ok((bare, document.role));
            }
            _ => frame.role(),
        };
        if role == Role::Script && !frame.in_backquotes {
            let mut inner = Self::default();
            inner.push_text(&frame.word);
            let (reference, role) = inner.reference(variable)?;
            return Ok((self.outside_quotes(&format!("'{}'", reference.replace('\'', r"'\''"))), role));
        }
        let reference =
            if frame.quoting == Quoting::Double { bare } else { self.outside_quotes(&format!("\"{bare}\"")) };
        Ok((reference, if role == Role::Script { Role::RelayedShell } else { role }))
    }

    /// Closes the open quotes before `text`, and opens them again after it.
    fn outside_quotes(&self, text: &str) -> String {
        match self.frame.quoting {
            Quoting::Single => format!("'{text}'"),
            Quoting::Double => format!("\"{text}\""),
            Quoting::Escaped => format!("'{text}$'"),
            _ => text.into(),
        }
    }

    fn enter(&mut self, frame: Frame) {
        self.outer.push(std::mem::replace(&mut self.frame, frame));
    }

    fn leave(&mut self) {
        self.frame = self.outer.pop().unwrap_or_default();
    }

    fn read(&mut self, c: char) {
        if std::mem::take(&mut self.after_backslash) {
            self.frame.word.extend((c != '\n').then_some(c));
            return;
        }
        let is_literal = self.documents.front().is_some_and(|document| !document.expands);
        match (self.frame.quoting, c) {
            (Quoting::Single | Quoting::Escaped, '\'') | (Quoting::Double, '"') => self.frame.quoting = Quoting::None,
            (Quoting::Single, _) => self.frame.word.push(c),
            (Quoting::Comment, '\n') => {
                self.frame.quoting = Quoting::None;
                self.read_unquoted(c);
            }
            (Quoting::Comment, _) => {}
            (Quoting::Document, '\n') => self.end_document_line(),
            (Quoting::Document, _) if is_literal => {}
            (_, '\\') => (self.after_backslash, self.frame.word_has_quotes) = (true, true),
            (Quoting::Escaped, _) => self.frame.word.push(c),
            (_, '`') if self.frame.in_backquotes => self.leave(),
            (_, '`') => self.enter(Frame { in_backquotes: true, ..Frame::default() }),
            (_, '(') if self.text.ends_with('$') => {
                self.enter(Frame { in_backquotes: self.frame.in_backquotes, ..Frame::default() })
            }
            (Quoting::Double | Quoting::Document, _) => self.frame.word.push(c),
            (Quoting::Arithmetic, '(') => self.frame.open_parentheses += 1,
            (Quoting::Arithmetic, ')') if self.frame.open_parentheses == 0 => self.leave(),
            (Quoting::Arithmetic, ')') => self.frame.open_parentheses -= 1,
            (Quoting::Arithmetic, _) => {}
            (Quoting::None, _) => self.read_unquoted(c),
        }
    }

    fn read_unquoted(&mut self, c: char) {
        match c {
            '\'' | '"' => {
                self.frame.word_has_quotes = true;
                self.frame.quoting = match c {
                    '"' => Quoting::Double,
                    _ if self.text.ends_with('$') => Quoting::Escaped,
                    _ => Quoting::Single,
                };
            }
            '#' if self.frame.word.is_empty() && !self.frame.word_has_quotes => self.frame.quoting = Quoting::Comment,
            '(' if self.text.ends_with('(') => self.enter(Frame { quoting: Quoting::Arithmetic, ..Frame::default() }),
            '<' | '>' => self.start_redirection(c),
            '-' if self.text.ends_with("<<") => {}
            '&' | '|' if self.text.ends_with(['<', '>']) => {}
            ' ' | '\t' => self.end_word(),
            ';' | '&' | '|' | '(' | ')' | '\n' => self.end_command(c),
            _ => self.frame.word.push(c),
        }
    }

    fn start_redirection(&mut self, c: char) {
        // The 2 of `2>` is part of it.
        if !self.frame.word_has_quotes && self.frame.word.bytes().all(|byte| byte.is_ascii_digit()) {
            self.frame.word.clear();
        }
        self.end_word();
        self.frame.redirection = Some(match c {
            '<' if self.text.ends_with("<<") => Redirection::HereString,
            '<' if self.text.ends_with('<') => Redirection::HereDocument,
            _ => Redirection::File,
        });
    }

    fn end_word(&mut self) {
        let frame = &mut self.frame;
        let (word, has_quotes) = (std::mem::take(&mut frame.word), std::mem::take(&mut frame.word_has_quotes));
        if word.is_empty() && !has_quotes {
            return;
        }
        match frame.redirection.take() {
            Some(Redirection::HereDocument) => {
                let role = Role::of_input(&frame.words());
                self.documents.push_back(Document { delimiter: word, expands: !has_quotes, role });
            }
            Some(_) => {}
            None => {
                if frame.words.iter().all(|before| ["then", "else", "do", "{"].contains(&before.as_str())) {
                    frame.open_cases =
                        (frame.open_cases + usize::from(word == "case")).saturating_sub(usize::from(word == "esac"));
                }
                frame.words.push(word);
            }
        }
    }

    fn end_command(&mut self, c: char) {
        self.end_word();
        self.frame.words.clear();
        self.frame.redirection = None;
        let is_in_document = self.outer.iter().any(|frame| frame.quoting == Quoting::Document);
        match c {
            '(' => self.frame.open_parentheses += 1,
            ')' if self.frame.open_parentheses > 0 => self.frame.open_parentheses -= 1,
            ')' if !self.outer.is_empty() && self.frame.open_cases == 0 => self.leave(),
            '\n' if !self.documents.is_empty() && !is_in_document => {
                self.enter(Frame { quoting: Quoting::Document, ..Frame::default() })
            }
            _ => {}
        }
    }

    fn end_document_line(&mut self) {
        let line = self.text.rsplit('\n').next().unwrap_or_default().trim_start_matches('\t');
        self.documents.pop_front_if(|document| document.delimiter == line);
        if self.documents.is_empty() {
            self.leave();
        }
    }
}
