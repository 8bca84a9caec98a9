//! Noticing that a server has cut a prompt to fit its context. Ollama drops the start, where the task
//! stands, and says nothing. The only sign is the number of tokens that it reports.

use crate::runners::endpoint::{Answer, Chat};

/// No server's default context cuts a prompt shorter than this, and some stand-ins report a small constant.
const SHORTEST_CUT: u64 = 1024;
/// Ollama leaves a prompt of its whole context or of half, which is a multiple of this, and a few tokens that it keeps.
const CONTEXT_STEP: u64 = 512;
const KEPT_TOKENS: u64 = 4;
const PADDING_WORDS: usize = 32;

#[derive(Debug, PartialEq)]
pub enum Reading {
    Whole,
    Cut,
    /// It is just as long as a cut prompt would be. [`padded`] settles it.
    Doubtful,
}

/// `before` is what the server counted in the previous round of the conversation.
pub fn reading(chat: &Chat, answer: &Answer, before: u64) -> Reading {
    let Some((counted, _)) = answer.tokens else { return Reading::Whole };
    let least: u64 = chat.turns.iter().map(|turn| least_tokens(turn)).sum();
    let is_believed = answer.is_from_ollama || counted.max(before) >= SHORTEST_CUT;
    if is_believed && counted < least {
        Reading::Cut
    } else if answer.is_from_ollama && counted <= before {
        // It drops whole messages first, and the prompt is the oldest.
        Reading::Cut
    } else if answer.is_from_ollama && counted >= CONTEXT_STEP && counted % CONTEXT_STEP <= KEPT_TOKENS {
        Reading::Doubtful
    } else {
        Reading::Whole
    }
}

/// The same chat made a little longer, and with next to no reply.
pub fn padded(chat: &Chat) -> Chat {
    let mut longer = Chat { max_output_tokens: Some(1), ..chat.clone() };
    longer.turns.last_mut().expect("a chat has a prompt").push_str(&" and".repeat(PADDING_WORDS));
    longer
}

/// A cut prompt is counted the same however much longer it is made.
pub fn is_counted_alike(plain: &Answer, padded: &Answer) -> bool {
    plain.tokens.map(|(input, _)| input) == padded.tokens.map(|(input, _)| input)
}

/// Tokenizers split text at least between words. Scripts without spaces take a token for a few
/// characters. A fifth is taken off for the odd token that spans two words.
fn least_tokens(text: &str) -> u64 {
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '\'');
    let tokens_in = |word: &str| (word.chars().filter(|&character| character >= '\u{3000}').count() / 3).max(1);
    let tokens: usize = words.filter(|word| word.contains(char::is_alphanumeric)).map(tokens_in).sum();
    tokens as u64 * 4 / 5
}
