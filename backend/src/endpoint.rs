//! A model's HTTP endpoint that the operator named.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::{Client, RequestBuilder, StatusCode, redirect};
use serde_json::Value;
use url::Url;

const LARGEST_REPLY: usize = 1 << 20;

/// It quotes neither the reply, which could quote a result, nor the URL, which could hold a key.
#[derive(Debug, Clone, thiserror::Error)]
#[error("the {role} endpoint {problem}")]
pub struct RemoteFailure {
    pub role: &'static str,
    pub problem: String,
    /// If the endpoint replied with an error.
    pub status: Option<StatusCode>,
}

impl RemoteFailure {
    pub fn new(role: &'static str, problem: impl Into<String>) -> Self {
        Self { role, problem: problem.into(), status: None }
    }

    pub fn broke(role: &'static str, error: reqwest::Error) -> Self {
        Self::new(role, format!("failed: {:#}", anyhow::Error::from(error.without_url())))
    }
}

pub struct Endpoint {
    /// What messages call it.
    pub role: &'static str,
    pub model: String,
    client: Client,
    url: Url,
    key: Option<String>,
    patience: Duration,
}

impl Endpoint {
    pub fn new(
        role: &'static str,
        url: Url,
        model: &str,
        key_variable: &str,
        patience: Duration,
    ) -> Result<Self> {
        let key = std::env::var(key_variable).ok().map(|key| key.trim().to_owned());
        Ok(Self { role, model: model.into(), client: client()?, url, key, patience })
    }

    pub async fn post(&self, body: &Value) -> Result<Value, RemoteFailure> {
        let mut request = self.client.post(self.url.clone()).json(body).timeout(self.patience);
        if let Some(key) = &self.key {
            request = request.bearer_auth(key);
        }
        fetch_json(self.role, request).await
    }
}

/// It follows no redirect, which would carry the text to a host that the operator did not name.
pub fn client() -> Result<Client> {
    Ok(Client::builder().redirect(redirect::Policy::none()).build()?)
}

pub fn http_url(text: &str) -> Result<Url> {
    let expected = "expected an http:// or https:// URL";
    let url = Url::parse(text).context(expected)?;
    ensure!(matches!(url.scheme(), "http" | "https"), expected);
    Ok(url)
}

pub async fn fetch_json(
    role: &'static str,
    request: RequestBuilder,
) -> Result<Value, RemoteFailure> {
    let broke = |error| RemoteFailure::broke(role, error);
    let mut response = request.send().await.map_err(broke)?;
    let status = response.status();
    if !status.is_success() {
        let failure = RemoteFailure::new(role, format!("replied with status {status}"));
        return Err(RemoteFailure { status: Some(status), ..failure });
    }
    let mut reply = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        reply.extend_from_slice(&chunk);
        if reply.len() > LARGEST_REPLY {
            return Err(RemoteFailure::new(
                role,
                format!("replied with over {LARGEST_REPLY} bytes"),
            ));
        }
    }
    serde_json::from_slice(&reply).map_err(|_| RemoteFailure::new(role, "did not reply in JSON"))
}

/// A marker for the ends of untrusted text in a prompt. The text can't know it, so can't forge it.
pub fn marker() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

/// The text of a chat completion.
pub fn chat_text(reply: &Value) -> Option<&str> {
    reply["choices"][0]["message"]["content"].as_str().map(str::trim)
}
