//! One request to an OpenAI-compatible or Anthropic endpoint, and what its failure means.

mod anthropic;
mod chat;
mod dialect;
mod openai;
mod settings;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use anyhow::Context;
use fanwave_plan::Effort;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

pub use chat::{Answer, Attachment, Chat, Content};
pub use settings::Settings;

use super::shortage::{ServerError, Shortage, delay_in_headers};
use dialect::{Api, Dialect};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    api: Api,
    url: reqwest::Url,
    headers: HeaderMap,
    model: String,
    local: bool,
    output_tokens: u32,
    /// Models that do not reason refuse a request that names an effort.
    send_effort: bool,
    /// Added to each request.
    body: Map<String, Value>,
    /// The limit on output with any reasoning that it leaves out, or the most that a reply has had if that is more.
    most_billed_output: AtomicU64,
    dialect: Mutex<Dialect>,
    client: OnceLock<Result<reqwest::Client, String>>,
}

pub struct Refusal {
    pub why: String,
    pub trouble: Trouble,
}

#[derive(Debug, PartialEq)]
pub enum Trouble {
    Shortage(Shortage),
    /// It may work the next time. The request cost nothing, unless it is the answer that was lost.
    Passing {
        pause: Option<Duration>,
        may_be_billed: bool,
    },
    /// The request itself is at fault.
    Rejected,
}

impl Endpoint {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let api = settings.api()?;
        let url = settings.url(api)?;
        settings.check_body()?;
        let output_tokens = settings.output_tokens();
        let most_billed_output = u64::from(output_tokens) + u64::from(settings.reasoning_tokens(&url));
        Ok(Self {
            api,
            headers: settings.headers(api, &url)?,
            url,
            model: settings.model.context("an endpoint needs a `model`")?,
            local: settings.local,
            output_tokens,
            send_effort: settings.send_effort,
            body: settings.body,
            most_billed_output: most_billed_output.into(),
            dialect: Mutex::default(),
            client: OnceLock::new(),
        })
    }

    /// What a budget sets aside for a reply.
    pub fn most_output_tokens(&self) -> u64 {
        self.most_billed_output.load(Ordering::Relaxed)
    }

    /// The size of the fields that the owner adds to each request, such as a system prompt.
    pub fn added_bytes(&self) -> u64 {
        self.body.values().map(|value| value.to_string().len() as u64).sum()
    }

    pub async fn ask(&self, chat: &Chat) -> Result<Answer, Refusal> {
        let mut dialect = *self.dialect.lock().expect("no holder panics");
        loop {
            let effort = self.send_effort.then(|| dialect.effort(chat.effort));
            match self.post(&self.request(chat, effort, dialect)).await {
                Ok(answer) => {
                    *self.dialect.lock().expect("no holder panics") = dialect;
                    let output_tokens = answer.tokens.map_or(0, |(_, output)| output);
                    self.most_billed_output.fetch_max(output_tokens, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(refusal) if refusal.trouble == Trouble::Rejected => {
                    dialect = dialect.after(&refusal.why, self.api, effort).ok_or(refusal)?;
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    fn request(&self, chat: &Chat, effort: Option<Effort>, dialect: Dialect) -> Value {
        let output_tokens = chat.max_output_tokens.unwrap_or(self.output_tokens);
        let mut request = match self.api {
            Api::Openai => openai::request(chat, output_tokens, effort, dialect),
            Api::Anthropic => anthropic::request(chat, output_tokens, effort, dialect),
        };
        request["model"] = self.model.as_str().into();
        let fields = request.as_object_mut().expect("a request is an object");
        // OpenAI refuses a request that has both.
        if self.body.contains_key("max_completion_tokens") {
            fields.remove("max_tokens");
        }
        fields.extend(self.body.clone());
        request
    }

    /// A redirect would take the key elsewhere, and a proxy would take a local model's data.
    fn client(&self) -> Result<&reqwest::Client, Refusal> {
        let build = || {
            let mut http =
                reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(CONNECT_LIMIT);
            http = if self.local { http.no_proxy() } else { http };
            http = if self.url.scheme() == "http" { http.tls_certs_only([]) } else { http };
            http.build().map_err(|error| error.to_string())
        };
        self.client.get_or_init(build).as_ref().map_err(|why| Refusal { why: why.clone(), trouble: Trouble::Rejected })
    }

    async fn post(&self, request: &Value) -> Result<Answer, Refusal> {
        let sending = self.client()?.post(self.url.clone()).json(request).headers(self.headers.clone());
        let response = sending.send().await.map_err(Refusal::of_transport)?;
        let status = response.status();
        let pause = delay_in_headers(|name| response.headers().get(name)?.to_str().ok());
        let text = response.text().await.map_err(Refusal::of_transport)?;
        if !status.is_success() {
            return Err(Refusal::of_reply(status.as_u16(), &text, pause));
        }
        let body: Value = serde_json::from_str(&text).unwrap_or_default();
        let answer = match self.api {
            Api::Openai => openai::answer(&body),
            Api::Anthropic => anthropic::answer(&body),
        };
        // A gateway that has already sent its 200 gives the real status in the body.
        answer.ok_or_else(|| match body["error"]["code"].as_u64() {
            Some(status @ 400..600) => Refusal::of_reply(status as u16, &text, pause),
            _ => Refusal {
                why: format!("the answer is malformed: {}", ServerError::read(&text).message()),
                trouble: Trouble::Passing { pause, may_be_billed: true },
            },
        })
    }
}

impl Refusal {
    fn of_transport(error: reqwest::Error) -> Self {
        let trouble = Trouble::Passing { pause: None, may_be_billed: !error.is_connect() };
        // Its query may hold a key.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self { why: causes.last().map(ToString::to_string).unwrap_or_default(), trouble }
    }

    fn of_reply(status: u16, body: &str, pause: Option<Duration>) -> Self {
        let trouble = match (Shortage::in_reply(status, body, pause), status) {
            (Some(shortage), _) => Trouble::Shortage(shortage),
            // A gateway gave up on a model that may have gone on to finish.
            (None, 408 | 502 | 504 | 520 | 524) => Trouble::Passing { pause, may_be_billed: true },
            (None, 409 | 500..) => Trouble::Passing { pause, may_be_billed: false },
            (None, _) => Trouble::Rejected,
        };
        let status = reqwest::StatusCode::from_u16(status).unwrap_or_default();
        Self { why: format!("{status}: {}", ServerError::read(body).message()), trouble }
    }
}
