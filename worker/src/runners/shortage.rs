//! Telling a limit that passes from credit that is spent. Codes and stated delays decide, and words
//! only where there are none: the words of a per-minute limit often mention quotas and billing.

use std::time::Duration;

use serde_json::Value;

use crate::task::{Incomplete, Unavailable};

/// Of OpenAI, Anthropic, Google and Z.ai, whose codes are the numbers.
const SPENT_CODES: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "enforced_spend_limit_reached",
    "API_KEY_INVALID",
    "1112",
    "1113",
    "1121",
    "1304",
    "1309",
];
const RATE_CODES: &[&str] = &["rate_limit_exceeded", "1302", "1303"];
/// Z.ai's limit for some hours. It says when that ends, but not in which time zone.
const WINDOW_CODE: &str = "1308";

const SPENT_WORDS: &[&str] = &[
    "credit balance",
    "insufficient balance",
    "api usage limits",
    "hit your usage limit",
    "spend limit",
    "spend cap",
    "spending limit",
    "spending cap",
    "daily quota",
    "quota exceeded. check your plan",
    "api key not valid",
    "status 401",
    "status 402",
    "status 403",
];
const RATE_WORDS: &[&str] =
    &["rate limit", "too many requests", "overloaded", "resource_exhausted", "please wait and try again later"];
const WORDS_BEFORE_A_DELAY: &[&str] = &["try again in ", "retry in ", "retry after "];

const SHORT_REST: Duration = Duration::from_secs(60);
const LONG_REST: Duration = Duration::from_secs(900);

/// Why a runner cannot be used for now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    /// It passes by itself, after this long if the server said.
    Rate(Option<Duration>),
    /// Credit, a day's quota or a login, which a run does not wait for.
    Credit,
    /// The server keeps failing, or cannot be reached.
    Outage,
}

impl Shortage {
    /// What an HTTP error means, if it is a shortage.
    pub fn in_reply(status: u16, body: &str, header_delay: Option<Duration>) -> Option<Self> {
        let error = ServerError::read(body);
        let is_rate_status = matches!(status, 429 | 529);
        if matches!(status, 401..=403) || error.has_code(SPENT_CODES) || error.has_quota("PerDay") {
            return Some(Self::Credit);
        }
        let words = error.message().to_lowercase();
        if is_rate_status {
            // One request that is larger than a minute's allowance never gets through.
            if words.starts_with("request too large") {
                return None;
            }
            if has_no_quota(&words) {
                return Some(Self::Credit);
            }
            let delay = header_delay.or(error.delay()).or(delay_in(&words));
            if error.has_code(&[WINDOW_CODE]) {
                return Some(Self::Rate(delay.or(Some(LONG_REST))));
            }
            if delay.is_some() || error.has_code(RATE_CODES) || error.has_quota("PerMinute") {
                return Some(Self::Rate(delay));
            }
        }
        if matches!(status, 400 | 429) && has_any(&words, SPENT_WORDS) {
            return Some(Self::Credit);
        }
        is_rate_status.then_some(Self::Rate(None))
    }

    /// For an agent that reports nothing but a sentence.
    pub fn in_words(message: &str) -> Option<Self> {
        let words = message.to_lowercase();
        if has_no_quota(&words) {
            Some(Self::Credit)
        } else if let Some(delay) = delay_in(&words) {
            Some(Self::Rate(Some(delay)))
        } else if has_any(&words, SPENT_WORDS) {
            Some(Self::Credit)
        } else {
            has_any(&words, RATE_WORDS).then_some(Self::Rate(None))
        }
    }

    /// A limit that ends at a stated time.
    pub fn until(end: jiff::Timestamp) -> Self {
        Self::Rate(Some(time_until(end)))
    }

    pub fn outcome(self, why: String) -> Incomplete {
        let rest = match self {
            Self::Rate(delay) => delay.unwrap_or(SHORT_REST),
            Self::Credit => LONG_REST,
            Self::Outage => SHORT_REST,
        };
        Incomplete::Unavailable(Unavailable::new(why, rest, matches!(self, Self::Rate(_))))
    }
}

/// The `error` object of a reply, as the providers variously fill it.
pub struct ServerError<'a> {
    body: &'a str,
    error: Value,
}

impl<'a> ServerError<'a> {
    pub fn read(body: &'a str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        // Google's OpenAI-compatible endpoint puts its error in a list.
        let json = json.get(0).unwrap_or(&json);
        Self { body, error: json.get("error").unwrap_or(json).clone() }
    }

    pub fn message(&self) -> &str {
        self.error["message"].as_str().or(self.error.as_str()).unwrap_or(self.body)
    }

    fn details(&self) -> impl Iterator<Item = &Value> {
        self.error["details"].as_array().into_iter().flatten()
    }

    fn has_code(&self, codes: &[&str]) -> bool {
        let own = [&self.error["code"], &self.error["type"], &self.error["details"]["error_code"]];
        let mut all = own.into_iter().chain(self.details().map(|detail| &detail["reason"]));
        all.any(|code| codes.contains(&code.to_string().trim_matches('"')))
    }

    /// Whether Google names a quota for this period.
    fn has_quota(&self, period: &str) -> bool {
        let mut violations = self.details().filter_map(|detail| detail["violations"].as_array()).flatten();
        violations.any(|violation| violation["quotaId"].as_str().is_some_and(|id| id.contains(period)))
    }

    fn delay(&self) -> Option<Duration> {
        self.details().find_map(|detail| span(detail["retryDelay"].as_str()?))
    }
}

/// The delay that a reply's headers ask for. `header` gives the value for a name in lower case.
pub fn delay_in_headers<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
    let number = |name: &str, unit: f64| {
        let count: f64 = header(name)?.trim().parse().ok()?;
        Duration::try_from_secs_f64(count * unit).ok()
    };
    let date = || jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("retry-after")?).ok();
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(|| date().map(time_until))
}

fn time_until(then: jiff::Timestamp) -> Duration {
    then.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default()
}

fn has_any(words: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| words.contains(phrase))
}

/// Google states a delay even for a model that the account may not use at all.
fn has_no_quota(words: &str) -> bool {
    words.split("limit: 0").skip(1).any(|rest| !rest.trim_start_matches('.').starts_with(|c: char| c.is_ascii_digit()))
}

/// As in "try again in 2m59.56s." and "retry after 6 seconds".
fn delay_in(words: &str) -> Option<Duration> {
    let rest = WORDS_BEFORE_A_DELAY.iter().find_map(|before| Some(words.split_once(before)?.1))?;
    let mut following = rest.split_whitespace().map(|word| word.trim_end_matches(|c: char| !c.is_alphanumeric()));
    let first = following.next()?;
    span(first).or_else(|| span(&format!("{first} {}", following.next()?)))
}

fn span(text: &str) -> Option<Duration> {
    text.parse::<jiff::SignedDuration>().ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn after(seconds: f64) -> Option<Shortage> {
        Some(Shortage::Rate(Some(Duration::from_secs_f64(seconds))))
    }

    #[test]
    fn a_delay_is_read_in_each_of_its_spellings() {
        let header = |name: &str, value| delay_in_headers(|asked| (asked == name).then_some(value));
        assert_eq!(header("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        assert_eq!(header("retry-after", "2"), Some(Duration::from_secs(2)));
        assert_eq!(header("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert_eq!(header("retry-after", "soon"), None);
        assert_eq!(Shortage::in_words("Please try again in 2m59.5s. See billing."), after(179.5));
        assert_eq!(Shortage::in_words("Please try again in 250ms."), after(0.25));
        assert_eq!(Shortage::in_words("Please retry after 6 seconds."), after(6.0));
        assert_eq!(Shortage::in_words("[API Error: check billing.\nSuggested retry after 1s.]"), after(1.0));
        assert_eq!(Shortage::in_words("line 429 of credit.rs does not parse"), None);
    }

    #[test]
    fn what_will_not_pass_is_not_waited_for_whatever_delay_it_states() {
        let meaning =
            |error: Value| Shortage::in_reply(429, &json!({"error": error}).to_string(), Some(Duration::from_secs(1)));
        assert_eq!(meaning(json!({"code": 1113, "message": "余额不足"})), Some(Shortage::Credit));
        assert_eq!(meaning(json!({"message": "Quota exceeded, limit: 0, model: m"})), Some(Shortage::Credit));
        assert_eq!(meaning(json!({"message": "Quota exceeded, limit: 0.5"})), after(1.0));
        assert_eq!(meaning(json!({"code": "rate_limit_exceeded", "message": "Request too large for m"})), None);
    }
}
