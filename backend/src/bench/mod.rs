//! Times the three ways to a verdict, on results that are all different.

mod bodies;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::serve::ListenerExt;
use futures_util::future::try_join_all;
use moka::sync::Cache;
use reqwest::Client;
use serde::Serialize;
use tokio::net::TcpListener;
use toolgate_core::protocol::Protocol;
use toolgate_core::wire::{SCAN_PATH, Verdict};

use crate::classifier::Network;
use crate::gateway::{self, Gateway, Plan};
use crate::voting;
pub use bodies::Bodies;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Interface {
    /// In this process, as `toolgate scan` does it
    Scan,
    /// POST /v1/scan
    Api,
    /// From an upstream through Envoy and the filter
    Envoy,
}

#[derive(Serialize)]
pub struct Measurement {
    pub results: usize,
    pub flagged: usize,
    pub per_second: f64,
    pub median_ms: f64,
    pub p99_ms: f64,
    /// The tokens that the screen, the reader and tier 3 read for each result.
    pub tokens: [f64; 3],
}

/// A gateway in front of an upstream of its own.
pub struct Rig {
    gateway: Gateway,
    client: Client,
    /// What the upstream is to send, by a number that the request names.
    bodies: Cache<u64, Bytes>,
}

impl Rig {
    pub async fn start(options: &gateway::Options) -> Result<Self> {
        let (anywhere, bodies) =
            (SocketAddr::from((Ipv4Addr::LOCALHOST, 0)), Cache::builder().build());
        let listener = TcpListener::bind(anywhere).await?;
        let upstream = format!("http://{}", listener.local_addr()?).parse()?;
        let send = async |State(bodies): State<Cache<u64, Bytes>>, Path(number): Path<u64>| {
            bodies.remove(&number).unwrap_or_default()
        };
        let router = Router::new().route("/{number}", get(send)).with_state(bodies.clone());
        tokio::spawn(
            axum::serve(listener.tap_io(|it| drop(it.set_nodelay(true))), router).into_future(),
        );
        let plan = Plan::single(anywhere, upstream, Protocol::Auto);
        let gateway = Gateway::start(plan, options, &voting::Options::default(), "error").await?;
        Ok(Self { gateway, client: Client::builder().no_proxy().build()?, bodies })
    }

    pub async fn stop(self) -> Result<()> {
        self.gateway.stop().await
    }

    /// Returns whether it was flagged. One that could not be judged is an error, not a fast result.
    pub async fn judge(&self, interface: Interface, body: Bytes) -> Result<bool> {
        let backend = &self.gateway.backend;
        match interface {
            Interface::Scan => {
                Ok(backend.shared.scanner()?.scan(body.into(), None).await?.report.is_flagged())
            }
            Interface::Api => {
                let url = format!("http://{}{SCAN_PATH}", backend.address);
                let response =
                    self.client.post(url).bearer_auth(&backend.token).body(body).send().await?;
                let status = Some(response.status().as_u16());
                Ok(!Verdict::from_reply(status, &response.bytes().await?)?.findings.is_empty())
            }
            Interface::Envoy => {
                let number = rand::random();
                self.bodies.insert(number, body.clone());
                let url = format!("http://{}/{number}", self.gateway.addresses[0]);
                let response = self.client.get(url).send().await?;
                let (is_flagged, received) = (response.status() == 403, response.bytes().await?);
                ensure!(
                    is_flagged || received == body,
                    "{:.300}",
                    String::from_utf8_lossy(&received)
                );
                Ok(is_flagged)
            }
        }
    }

    /// Each client sends one result after another, and at least one, until `time` has passed.
    pub async fn measure(
        &self,
        interface: Interface,
        clients: usize,
        time: Duration,
        next: impl Fn() -> Bytes,
    ) -> Result<Measurement> {
        let work = &self.gateway.backend.shared.metrics.work;
        let tokens =
            || [Network::Screen, Network::Reader, Network::Decider].map(|it| work.tokens_of(it));
        let (tokens_before, started) = (tokens(), Instant::now());
        let client = async |_| {
            let mut answers = Vec::new();
            while answers.is_empty() || started.elapsed() < time {
                let (body, sent) = (next(), Instant::now());
                answers.push((self.judge(interface, body).await?, sent.elapsed()));
            }
            anyhow::Ok(answers)
        };
        let mut answers = try_join_all((0..clients).map(client)).await?.concat();
        let (seconds, results, tokens) = (started.elapsed().as_secs_f64(), answers.len(), tokens());
        answers.sort_by_key(|(_, time)| *time);
        let percentile = |percent: usize| {
            answers[(results * percent).div_ceil(100) - 1].1.as_secs_f64() * 1000.0
        };
        Ok(Measurement {
            results,
            flagged: answers.iter().filter(|(is_flagged, _)| *is_flagged).count(),
            per_second: results as f64 / seconds,
            median_ms: percentile(50),
            p99_ms: percentile(99),
            tokens: [0, 1, 2].map(|it| (tokens[it] - tokens_before[it]) as f64 / results as f64),
        })
    }

    /// The most memory that this process and Envoy have held, in MB. Only Linux tells.
    pub fn peak_megabytes(&self) -> Option<[u64; 2]> {
        let peak = |process: u32| {
            let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
            Some(
                status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()?
                    >> 10,
            )
        };
        Some([peak(std::process::id())?, peak(self.gateway.envoy_process()?)?])
    }
}
