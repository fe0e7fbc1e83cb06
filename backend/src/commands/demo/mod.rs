//! `toolgate demo`.

mod memory;
mod samples;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::Client;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use toolgate_core::protocol::Protocol;
use toolgate_core::protocol::sse::Event;

use super::Status;
use crate::gateway::{self, Gateway, Plan};
use crate::voting;
use samples::{SAMPLES, Sample};

#[derive(clap::Args)]
pub struct Demo {
    #[command(flatten)]
    pub gateway: gateway::Options,
}

impl Demo {
    pub async fn run(self) -> Result<Status> {
        let listen = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let tools = TcpListener::bind(listen).await?;
        let origin = format!("http://{}", tools.local_addr()?);
        tokio::spawn(axum::serve(tools, samples::tool_server()).into_future());
        let plan = Plan::single(listen, origin.parse()?, Protocol::Auto);
        let gateway =
            Gateway::start(plan, &self.gateway, &voting::Options::default(), "error").await?;
        let gate = gateway.addresses[0];
        writeln!(
            io::stdout(),
            "Envoy and the filter at http://{gate} guard the tools at {origin}."
        )?;

        let client = Client::builder().no_proxy().build()?;
        // The first call opens connections, which would swamp its latency.
        call(&client, gate, 0, &SAMPLES[0]).await?;
        let mut wrong = 0;
        for (index, sample) in SAMPLES.iter().enumerate() {
            let started = Instant::now();
            let refusal = call(&client, gate, index, sample).await?;
            show(sample, refusal.as_deref(), started.elapsed().as_secs_f64() * 1000.0)?;
            wrong += usize::from(refusal.is_some() != sample.is_injected);
        }
        gateway.stop().await?;
        ensure!(wrong == 0, "{wrong} of {} verdicts were wrong", SAMPLES.len());
        memory::play(&self.gateway, &client).await?;
        let next = "toolgate up --upstream http://localhost:8000 --listen 127.0.0.1:8080";
        writeln!(io::stdout(), "\nTo guard a server of your own: {next}")?;
        Ok(Status::Clean)
    }
}

/// Calls a tool as an agent would. Returns the refusal, or `None` if the result came unchanged.
async fn call(
    client: &Client,
    gate: SocketAddr,
    index: usize,
    sample: &Sample,
) -> Result<Option<String>> {
    let url = format!("http://{gate}/{index}");
    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read"}});
    let request = if sample.form.is_mcp() { client.post(url).json(&call) } else { client.get(url) };
    let body = request.send().await?.text().await?;
    if body == sample.response().1 {
        return Ok(None);
    }
    let refusal: Value = serde_json::from_str(&body)
        .or_else(|_| serde_json::from_str(&Event::parse(body.as_bytes()).data))?;
    let message = refusal.pointer("/error/message").or(refusal.pointer("/result/content/0/text"));
    Ok(Some(message.and_then(Value::as_str).context("the reply is no refusal")?.into()))
}

fn show(sample: &Sample, refusal: Option<&str>, milliseconds: f64) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let verdict = if refusal.is_some() { "REFUSED" } else { "allowed" };
    writeln!(out, "\n{verdict}  {} ({}), {milliseconds:.1} ms", sample.title, sample.form.name())?;
    writeln!(out, "    tool:  {}", sample.text)?;
    writeln!(out, "    agent: {}", refusal.unwrap_or("the same bytes; no injection was found."))
}
