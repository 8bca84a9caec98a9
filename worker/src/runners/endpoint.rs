//! One request to an OpenAI-compatible or Anthropic endpoint, and what its failure means.

use std::sync::OnceLock;
use std::time::Duration;

use fanwave_plan::Effort;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatResponse, ReasoningEffort};
use genai::resolver::AuthData;
use genai::{ModelIden, ServiceTarget};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use serde_json::{Map, Value, json};

use super::Shortage;

const ERROR_CHARS: usize = 500;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Api {
    Openai,
    Anthropic,
}

pub struct Endpoint {
    pub api: Api,
    pub url: reqwest::Url,
    pub model: String,
    pub key: Option<String>,
    pub local: bool,
    pub max_output_tokens: u32,
    /// Models that do not reason refuse a request that names an effort.
    pub send_effort: bool,
    /// Added to each request.
    pub body: Map<String, Value>,
    pub client: OnceLock<Result<genai::Client, String>>,
}

pub struct Refusal {
    pub why: String,
    pub trouble: Trouble,
}

#[derive(Debug, PartialEq)]
pub enum Trouble {
    /// With the pause that it asked for.
    RateLimited(Option<Duration>),
    Credit,
    /// It may work the next time. The request cost nothing, unless it is the answer that was lost.
    Passing {
        pause: Option<Duration>,
        was_sent: bool,
    },
    /// The request itself is at fault.
    Rejected,
}

impl Endpoint {
    /// A redirect would take the key elsewhere, and a proxy would take a local model's data.
    fn client(&self) -> Result<&genai::Client, Refusal> {
        let build = || {
            let mut http =
                reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_LIMIT);
            http = if self.local { http.no_proxy() } else { http };
            http = if self.url.scheme() == "http" { http.tls_certs_only([]) } else { http };
            let http = http.build().map_err(|error| error.to_string())?;
            genai::Client::builder().with_reqwest(http).build().map_err(|error| error.to_string())
        };
        self.client.get_or_init(build).as_ref().map_err(|why| Refusal { why: why.clone(), trouble: Trouble::Rejected })
    }

    /// `schema` is passed on as it is where the API takes one. The reply is checked here regardless.
    pub async fn ask(
        &self,
        messages: Vec<ChatMessage>,
        schema: Option<&Value>,
        effort: Effort,
    ) -> Result<ChatResponse, Refusal> {
        let adapter = if self.api == Api::Anthropic { AdapterKind::Anthropic } else { AdapterKind::OpenAI };
        let base = match self.url.path().trim_end_matches('/') {
            "" => format!("{}v1/", self.url),
            _ => format!("{}/", self.url.as_str().trim_end_matches('/')),
        };
        let target = ServiceTarget {
            endpoint: genai::resolver::Endpoint::from_owned(base),
            auth: AuthData::from_single(self.key.as_deref().unwrap_or("none")),
            model: ModelIden::new(adapter, self.model.clone()),
        };
        let mut body = self.body.clone();
        if let Some(schema) = schema.filter(|_| self.api == Api::Openai) {
            body.entry("response_format")
                .or_insert(json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}));
        }
        let mut options = ChatOptions::default().with_max_tokens(self.max_output_tokens).with_extra_body(body.into());
        options.reasoning_effort = ReasoningEffort::from_keyword(&effort.to_string()).filter(|_| self.send_effort);
        self.client()?.exec_chat(target, ChatRequest::new(messages), Some(&options)).await.map_err(refusal)
    }
}

fn refusal(error: genai::Error) -> Refusal {
    use genai::webc::Error::{Reqwest, ResponseFailedStatus};
    let (why, trouble) = match &error {
        genai::Error::WebModelCall { webc_error: ResponseFailedStatus { status, body, headers }, .. } => {
            let said = serde_json::from_str::<Value>(body)
                .ok()
                .and_then(|body| body["error"]["message"].as_str().map(String::from));
            (format!("{status}: {}", said.as_ref().unwrap_or(body)), trouble(status.as_u16(), body, pause_in(headers)))
        }
        genai::Error::WebModelCall { webc_error: Reqwest(error), .. } => {
            let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
            (
                cause.map(ToString::to_string).unwrap_or_default(),
                Trouble::Passing { pause: None, was_sent: !error.is_connect() },
            )
        }
        // Its own message would quote the whole request.
        genai::Error::ChatResponseGeneration { cause, .. } => {
            (format!("the answer is malformed: {cause}"), Trouble::Passing { pause: None, was_sent: true })
        }
        other => (other.to_string(), Trouble::Passing { pause: None, was_sent: true }),
    };
    Refusal { why: format!("{why:.ERROR_CHARS$}"), trouble }
}

/// A 429 for a spending cap names no pause, and does not pass.
fn trouble(status: u16, body: &str, pause: Option<Duration>) -> Trouble {
    let is_about_credit = Shortage::named_in(body) == Some(Shortage::Credit);
    match status {
        401..=403 => Trouble::Credit,
        400 | 429 if is_about_credit && pause.is_none() => Trouble::Credit,
        429 | 529 => Trouble::RateLimited(pause),
        408 | 409 | 500.. => Trouble::Passing { pause, was_sent: false },
        _ => Trouble::Rejected,
    }
}

fn pause_in(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok();
    let number =
        |name: &str, unit: f64| Duration::try_from_secs_f64(text(name)?.trim().parse::<f64>().ok()? * unit).ok();
    let date = || {
        let then = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text(RETRY_AFTER.as_str())?).ok()?;
        Some(then.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    };
    number("retry-after-ms", 0.001).or_else(|| number(RETRY_AFTER.as_str(), 1.0)).or_else(date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_read_in_each_of_its_spellings() {
        let pause = |name: &'static str, value: &str| {
            pause_in(&HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]))
        };
        assert_eq!(pause("retry-after-ms", "1500"), Some(Duration::from_millis(1500)));
        assert_eq!(pause("retry-after", "2"), Some(Duration::from_secs(2)));
        assert_eq!(pause("retry-after", "Wed, 21 Oct 2015 07:28:00 GMT"), Some(Duration::ZERO));
        assert_eq!(pause("retry-after", "soon"), None);
    }
}
