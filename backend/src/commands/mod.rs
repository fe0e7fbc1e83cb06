//! The command line. Each command has a file.

mod bench;
mod calibrate;
mod certificate;
mod check;
mod demo;
mod doctor;
mod eval;
mod extract;
mod fetch;
mod filter;
mod memory;
mod questions;
mod scan;
mod serve;
mod up;

use std::path::{self, Path, PathBuf};

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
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
    /// Run Envoy, the filter and the backend in front of your upstreams
    Up(up::Up),
    /// Run the backend alone, for an Envoy of your own
    Serve(serve::Serve),
    /// Check a policy file, and name the field at fault
    Check(check::Check),
    /// Scan files. Exit status: 0 clean, 1 flagged, 2 error
    Scan(scan::Scan),
    /// Measure recall, false alarms and AUC on labelled rows
    Eval(eval::Eval),
    /// Fit the threshold to your own clean traffic
    Calibrate(calibrate::Calibrate),
    /// Time this machine on your own rows, to size a deployment
    Bench(bench::Bench),
    /// Say what is missing, and how to fix it
    Doctor(doctor::Doctor),
    /// Fetch all that Toolgate needs into a folder, for a machine without a network
    Fetch(fetch::Fetch),
    /// Make keys, and enrol, rotate and list a memory store's records
    #[command(subcommand)]
    Memory(memory::Memory),
    /// Show the bound of a sampling vote, or find settings that meet one
    Certificate(certificate::Certificate),
    /// Show tier 3's three questions, as a System One request has them
    Questions,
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
            Self::Calibrate(command) => command.run().await,
            Self::Check(command) => command.run(),
            Self::Bench(command) => command.run().await,
            Self::Doctor(command) => command.run().await,
            Self::Fetch(command) => command.run().await,
            Self::Memory(command) => command.run().await,
            Self::Certificate(command) => command.run(),
            Self::Questions => questions::run(),
            Self::Extract(command) => command.run().await,
            Self::Filter(command) => command.run(),
        }
    }

    pub fn threads(&self) -> usize {
        let scanner = match self {
            Self::Demo(command) => &command.gateway.scanner,
            Self::Up(command) => &command.gateway.scanner,
            Self::Serve(command) => &command.scanner,
            Self::Scan(command) => &command.scanner,
            Self::Eval(command) => &command.scanner,
            Self::Calibrate(command) => &command.scanner,
            Self::Bench(command) => &command.gateway.scanner,
            Self::Doctor(command) => &command.scanner,
            Self::Memory(command) => return command.threads(),
            Self::Check(_)
            | Self::Fetch(_)
            | Self::Certificate(_)
            | Self::Questions
            | Self::Extract(_)
            | Self::Filter(_) => {
                return 1;
            }
        };
        scanner.classifier.threads()
    }

    pub fn is_server(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Serve(_))
    }
}

/// One of the policy's choices, by the name that it has there.
fn choice<T: DeserializeOwned>(name: &str) -> serde_json::Result<T> {
    serde_json::from_value(name.into())
}

/// Fails before a long run rather than after it, and keeps the rows from being overwritten.
fn check_output(output: &Path, inputs: &[PathBuf]) -> Result<()> {
    let name = output.display();
    let has_folder = path::absolute(output)?.parent().is_some_and(Path::is_dir);
    ensure!(
        has_folder && !output.is_dir(),
        "can't write {name}: expected a file in a folder that exists"
    );
    if let Ok(output) = output.canonicalize() {
        let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|it| it == output));
        ensure!(!is_input, "can't write {name}: it is one of the inputs");
    }
    Ok(())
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
