//! The command line. Each command has a file.

mod demo;
mod eval;
mod extract;
mod filter;
mod scan;
mod serve;
mod up;

use std::net::{SocketAddr, ToSocketAddrs};

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// The exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Clean = 0,
    Flagged = 1,
    Error = 2,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send clean and injected sample results through the gate, and show each verdict
    Demo(demo::Demo),
    /// Run Envoy, the filter and the backend in front of one upstream
    Up(up::Up),
    /// Run the backend alone, for an Envoy of your own
    Serve(serve::Serve),
    /// Scan files. Exit status: 0 clean, 1 flagged, 2 error
    Scan(scan::Scan),
    /// Measure recall, false alarms and AUC on labelled rows
    Eval(eval::Eval),
    /// Show the text that the tiers read in a body
    Extract(extract::Extract),
    /// Write the Wasm filter to a file, for an Envoy of your own
    Filter(filter::Filter),
}

impl Command {
    pub async fn run(self) -> Result<Status> {
        match self {
            Self::Demo(command) => command.run().await,
            Self::Up(command) => command.run().await,
            Self::Serve(command) => command.run().await,
            Self::Scan(command) => command.run().await,
            Self::Eval(command) => command.run().await,
            Self::Extract(command) => command.run().await,
            Self::Filter(command) => command.run(),
        }
    }

    pub fn threads(&self) -> usize {
        let scanner = match self {
            Self::Demo(command) => &command.gateway.scanner,
            Self::Up(command) => &command.gateway.scanner,
            Self::Serve(command) => &command.scanner,
            Self::Scan(command) => &command.tiers.scanner,
            Self::Eval(command) => &command.tiers.scanner,
            Self::Extract(_) | Self::Filter(_) => return 1,
        };
        scanner.classifier.threads()
    }

    /// Commands that print results keep quiet about their set-up.
    pub fn log_level(&self) -> &'static str {
        if matches!(self, Self::Up(_) | Self::Serve(_)) { "info" } else { "warn" }
    }
}

pub fn socket_address(text: &str) -> Result<SocketAddr> {
    let addresses = text.to_socket_addrs().ok();
    // Clients that are told `localhost` can all reach IPv4.
    let address = addresses.and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    address.context("expected a host and a port, such as 127.0.0.1:8080")
}

/// Completes on Ctrl-C or SIGTERM, from now on.
fn interruption() -> Result<impl Future<Output = ()> + Send> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
