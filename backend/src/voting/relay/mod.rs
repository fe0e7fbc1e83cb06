//! Stands between an unchanged agent and its LLM. A request with handles is run once for each
//! group of records and voted on, and any other passes through.

mod anthropic;
mod memories;
mod openai;

use std::time::Duration;

use anyhow::Result;
use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::header::{self, HeaderMap, HeaderValue};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use toolgate_core::memory::handles::find_handles;
use url::Url;

use super::ballot::Ballot;
use super::options::join;
use super::{LLM, Options, Voter};
use crate::endpoint::{self, RemoteFailure, fetch_json};
use crate::server::ApiError;
use anthropic::Anthropic;
use memories::Memories;
pub(super) use openai::OpenAi;

const CERTIFICATE_HEADER: &str = "x-toolgate-certificate";
/// How the types of tool start that the agent runs itself.
const AGENTS_TOOLS: [&str; 6] =
    ["bash_", "computer_", "custom", "function", "memory_", "text_editor_"];
/// They belong to one connection, or to Toolgate.
const UNFORWARDED: [&str; 9] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "transfer-encoding",
    "upgrade",
    "x-toolgate-tenant",
    "x-toolgate-token",
];

/// One LLM API's form of a reply.
pub trait Api: Sync {
    fn ballot(&self, reply: &Value) -> Option<Ballot>;
    /// A reply that holds `ballot` and nothing else of any run.
    fn reply(&self, ballot: &Ballot, model: &Value, usage: Value) -> Value;
    /// Keeps a client that asked for JSON from parsing an abstention as its answer.
    fn mark_abstention(&self, reply: &mut Value, request: &Value);
    /// That reply as a stream.
    fn events(&self, reply: Value, request: &Value) -> String;
}

pub struct Relay {
    client: Client,
    llm: Url,
    patience: Duration,
}

impl Relay {
    pub fn new(options: &Options, llm: &Url) -> Result<Self> {
        Ok(Self { client: endpoint::client()?, llm: llm.clone(), patience: options.patience() })
    }

    pub async fn serve(
        &self,
        voter: &Voter,
        head: &Parts,
        body: Bytes,
        tenant: Result<String, ApiError>,
    ) -> Result<Response, ApiError> {
        if find_handles(&body).next().is_none() {
            return self.pass(head, body).await;
        }
        let api: &dyn Api = match head.uri.path().trim_end_matches('/') {
            path if path.ends_with("/chat/completions") => &OpenAi,
            path if path.ends_with("/messages") => &Anthropic,
            // A handle gives nothing away, and these don't answer from it.
            path if path.ends_with("/count_tokens") || path.ends_with("/embeddings") => {
                return self.pass(head, body).await;
            }
            _ => {
                return Err(ApiError::Invalid(
                    "memory handles work only in Chat Completions and Messages".into(),
                ));
            }
        };
        let request: Value =
            serde_json::from_slice(&body).map_err(|it| ApiError::Invalid(it.to_string()))?;
        if !request.is_object() || request["n"].as_u64().is_some_and(|n| n != 1) {
            return Err(ApiError::Invalid(
                "a vote takes a JSON object that asks for one answer".into(),
            ));
        }
        if has_provider_tool(&request) {
            let problem = "a poisoned run could use a tool that the provider runs, before any vote";
            return Err(ApiError::Invalid(problem.into()));
        }
        let memories = Memories::gather(voter, &body, &tenant?).await?;
        if memories.pool.is_empty() {
            return self.pass(head, memories.fill(&request, &[]).to_string().into()).await;
        }
        self.vote(voter, api, head, &request, &memories).await
    }

    async fn vote(
        &self,
        voter: &Voter,
        api: &dyn Api,
        head: &Parts,
        request: &Value,
        memories: &Memories,
    ) -> Result<Response, ApiError> {
        let usage = std::sync::Mutex::new(Vec::new());
        let run = async |group: Vec<usize>| {
            let mut filled = memories.fill(request, &group);
            if let Some(fields) = filled.as_object_mut() {
                // Thoughts can't be voted on, and the next turn would be refused without them.
                fields.retain(|name, _| !name.starts_with("stream") && name != "thinking");
            }
            let mut headers = forwarded(&head.headers);
            // With that key, a provider would give each run the first one's answer.
            headers.remove("idempotency-key");
            headers.remove(header::ACCEPT_ENCODING);
            let reply = fetch_json(
                LLM,
                self.request(head, headers).body(filled.to_string()).timeout(self.patience),
            )
            .await?;
            usage.lock().iter_mut().for_each(|all| all.push(reply["usage"].clone()));
            api.ballot(&reply)
                .ok_or_else(|| RemoteFailure::new(LLM, "did not reply with a message"))
        };
        let vote = memories.scaled(&voter.vote);
        let outcome = voter.hold(&question(request), &memories.pool, &vote, run).await?;

        let abstention = Ballot { text: outcome.abstention(), ..Ballot::default() };
        // Agents take the usage for the size of their context, so the total is elsewhere.
        let usage = usage.into_inner().unwrap_or_default();
        let ballot = outcome.winner.as_ref().unwrap_or(&abstention);
        let mut reply = api.reply(ballot, &request["model"], combine(&usage, u64::max));
        let mut certificate = json!(outcome.certificate);
        certificate["abstained"] = outcome.winner.is_none().into();
        certificate["usage"] = combine(&usage, u64::saturating_add);
        if outcome.winner.is_none() {
            api.mark_abstention(&mut reply, request);
        }
        let header = HeaderValue::from_bytes(certificate.to_string().as_bytes());
        let mut response = if request["stream"] == true {
            ([(header::CONTENT_TYPE, "text/event-stream")], api.events(reply, request))
                .into_response()
        } else {
            reply["toolgate_certificate"] = certificate;
            Json(reply).into_response()
        };
        response.headers_mut().insert(CERTIFICATE_HEADER, header.map_err(anyhow::Error::from)?);
        Ok(response)
    }

    fn request(&self, head: &Parts, headers: HeaderMap) -> RequestBuilder {
        let mut url = join(&self.llm, head.uri.path());
        url.set_query(head.uri.query().or(self.llm.query()));
        self.client.request(head.method.clone(), url).headers(headers)
    }

    /// The reply goes on as it comes.
    async fn pass(&self, head: &Parts, body: Bytes) -> Result<Response, ApiError> {
        let sent = self.request(head, forwarded(&head.headers)).body(body).send().await;
        let reply = sent.map_err(|error| ApiError::Remote(RemoteFailure::broke(LLM, error)))?;
        Ok((reply.status(), forwarded(reply.headers()), Body::from_stream(reply.bytes_stream()))
            .into_response())
    }
}

fn forwarded(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    UNFORWARDED.iter().for_each(|&name| _ = headers.remove(name));
    headers
}

fn combine(usages: &[Value], with: fn(u64, u64) -> u64) -> Value {
    let mut combined = json!({});
    for (name, count) in usages.iter().filter_map(Value::as_object).flatten() {
        if let Some(count) = count.as_u64() {
            combined[name] = with(count, combined[name].as_u64().unwrap_or(0)).into();
        }
    }
    combined
}

fn has_provider_tool(request: &Value) -> bool {
    let is_agents = |kind: &str| AGENTS_TOOLS.iter().any(|start| kind.starts_with(start));
    let mut kinds =
        request["tools"].as_array().into_iter().flatten().filter_map(|tool| tool["type"].as_str());
    let is_set = |name: &str| !request[name].is_null() && request[name] != json!([]);
    !kinds.all(is_agents) || is_set("mcp_servers") || is_set("web_search_options")
}

/// The last line of what the user last said, which tells the judge what a terse answer means.
fn question(request: &Value) -> String {
    let messages = request["messages"].as_array().into_iter().flatten().rev();
    let text = messages.filter(|message| message["role"] == "user").find_map(|message| {
        let content = &message["content"];
        content
            .as_str()
            .or_else(|| content.as_array()?.iter().rev().find_map(|part| part["text"].as_str()))
    });
    let is_plain =
        |line: &&str| !line.trim().is_empty() && find_handles(line.as_bytes()).next().is_none();
    let lines = || text.unwrap_or_default().lines().rev().filter(is_plain);
    lines().find(|line| line.contains('?')).or(lines().next()).unwrap_or_default().into()
}
