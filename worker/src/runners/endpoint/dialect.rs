//! The spellings that differ between models of one API. A model's name does not tell them, as a
//! deployment or a gateway may call it anything, so they are learnt from the server's refusals.

use fanwave_plan::Effort;

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Api {
    Openai,
    Anthropic,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Dialect {
    /// OpenAI's reasoning models refuse `max_tokens`. Ollama ignores the newer name, so that is not the default.
    refuses_max_tokens: bool,
    lacks_top_efforts: bool,
    /// Anthropic's older models take a number of tokens to think with, and no effort.
    lacks_effort: bool,
}

impl Dialect {
    pub fn output_limit_field(self) -> &'static str {
        if self.refuses_max_tokens { "max_completion_tokens" } else { "max_tokens" }
    }

    pub fn effort(self, wanted: Effort) -> Effort {
        if self.lacks_top_efforts { wanted.min(Effort::High) } else { wanted }
    }

    pub fn takes_thinking_budget(self) -> bool {
        self.lacks_effort
    }

    /// The dialect to try next, if the refusal is about one of these spellings. `effort` is what was sent.
    pub fn after(self, refusal: &str, api: Api, effort: Option<Effort>) -> Option<Self> {
        let refusal = refusal.to_lowercase();
        let mentions = |words: &[&str]| words.iter().any(|word| refusal.contains(word));
        let mut next = self;
        if api == Api::Openai && mentions(&["max_completion_tokens"]) && mentions(&["unsupported", "not supported"]) {
            next.refuses_max_tokens = true;
        } else if effort > Some(Effort::High) && mentions(&["effort"]) {
            next.lacks_top_efforts = true;
        } else if api == Api::Anthropic && effort.is_some() && mentions(&["effort", "adaptive", "output_config"]) {
            next.lacks_effort = true;
        }
        (next != self).then_some(next)
    }
}
