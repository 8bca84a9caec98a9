//! An endpoint as its owner describes it, and where and how its requests are sent.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::anthropic;
use super::dialect::Api;

const OUTPUT_TOKENS: u32 = 8192;
/// xAI's limit on output leaves out reasoning. This is its own default for a reply.
const XAI_REASONING_TOKENS: u32 = 128_000;
const OUTPUT_LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

/// The fields of an `[endpoint.NAME]` table.
pub struct Settings {
    pub api: Option<String>,
    pub url: Option<String>,
    pub model: Option<String>,
    pub key: Option<String>,
    pub key_header: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub local: bool,
    pub max_output_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    pub send_effort: bool,
    pub body: Map<String, Value>,
}

impl Settings {
    pub(super) fn api(&self) -> anyhow::Result<Api> {
        self.api.as_deref().map_or(Ok(Api::Openai), str::parse).map_err(|_| anyhow!("`api` is openai or anthropic"))
    }

    /// The configured URL with the API's path after its own, and its query kept.
    pub(super) fn url(&self, api: Api) -> anyhow::Result<Url> {
        let url = self.url.as_deref().or((api == Api::Anthropic).then_some("https://api.anthropic.com/v1"));
        let url = url.context("an endpoint needs a `url`, such as \"http://127.0.0.1:8080/v1\"")?;
        let url = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("`url` must start with http:// or https://")?;
        let ending = if api == Api::Anthropic { "/messages" } else { "/chat/completions" };
        let path = match url.path().trim_end_matches('/') {
            "" => format!("/v1{ending}"),
            whole if whole.ends_with(ending) => whole.to_owned(),
            base => format!("{base}{ending}"),
        };
        url.set_path(&path);
        Ok(url)
    }

    pub(super) fn headers(&self, api: Api, url: &Url) -> anyhow::Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        let mut set = |name: &str, value: &str| -> anyhow::Result<()> {
            let header = HeaderName::try_from(name).map_err(|_| anyhow!("{name:?} is not the name of a header"))?;
            let mut value = HeaderValue::try_from(value).map_err(|_| anyhow!("the header {name} has a bad value"))?;
            value.set_sensitive(true);
            headers.insert(header, value);
            Ok(())
        };
        let usual_header = match api {
            Api::Anthropic => "x-api-key",
            Api::Openai if is_under(url, "azure.com") => "api-key",
            Api::Openai => "authorization",
        };
        if let Some(key) = self.key.as_deref().map(str::trim) {
            match self.key_header.as_deref().unwrap_or(usual_header) {
                name if name.eq_ignore_ascii_case("authorization") => set(name, &format!("Bearer {key}"))?,
                name => set(name, key)?,
            }
        }
        if api == Api::Anthropic {
            set("anthropic-version", anthropic::VERSION)?;
        }
        for (name, value) in &self.headers {
            set(name, value)?;
        }
        Ok(headers)
    }

    /// A limit in `body` is the one that the server sees, so it is the one that a budget must set aside.
    pub(super) fn output_tokens(&self) -> u32 {
        let in_body = OUTPUT_LIMITS.iter().filter_map(|field| self.body.get(*field)?.as_u64());
        let in_body = in_body.max().map(|tokens| u32::try_from(tokens).unwrap_or(u32::MAX));
        in_body.or(self.max_output_tokens).unwrap_or(OUTPUT_TOKENS)
    }

    pub(super) fn reasoning_tokens(&self, url: &Url) -> u32 {
        self.reasoning_tokens.unwrap_or(if is_under(url, "x.ai") { XAI_REASONING_TOKENS } else { 0 })
    }

    pub(super) fn check_body(&self) -> anyhow::Result<()> {
        ensure!(!self.body.contains_key("messages"), "`body` cannot set `messages`, which hold the unit's brief");
        ensure!(self.body.get("stream").is_none_or(|stream| stream == false), "`body` cannot ask for a stream");
        ensure!(
            self.body.get("n").is_none_or(|n| n == 1),
            "`body` cannot set `n`: one reply is used, and all are billed"
        );
        for (field, limit) in OUTPUT_LIMITS.iter().filter_map(|&field| Some((field, self.body.get(field)?))) {
            ensure!(
                limit.as_u64().is_some_and(|tokens| tokens > 0),
                "{field} in `body` must be a whole number above 0, which a budget can set aside"
            );
        }
        Ok(())
    }
}

fn is_under(url: &Url, domain: &str) -> bool {
    url.host_str().and_then(|host| host.strip_suffix(domain)).is_some_and(|before| before.ends_with('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> (Settings, Url) {
        let settings = Settings {
            api: None,
            url: Some(url.into()),
            model: None,
            key: Some("made-up".into()),
            key_header: None,
            headers: BTreeMap::new(),
            local: false,
            max_output_tokens: None,
            reasoning_tokens: None,
            send_effort: false,
            body: Map::new(),
        };
        let url = settings.url(Api::Openai).unwrap();
        (settings, url)
    }

    #[test]
    fn azure_and_xai_need_no_settings_of_their_own() {
        let (azure, url) = at("https://own.openai.azure.com/openai/deployments/d/chat/completions?api-version=1");
        assert_eq!(Some(url.as_str()), azure.url.as_deref());
        assert_eq!(azure.headers(Api::Openai, &url).unwrap()["api-key"], "made-up");
        assert_eq!(azure.reasoning_tokens(&url), 0);
        let (xai, url) = at("https://api.x.ai");
        assert_eq!((url.path(), xai.reasoning_tokens(&url)), ("/v1/chat/completions", XAI_REASONING_TOKENS));
    }
}
