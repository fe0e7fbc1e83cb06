//! The `toolgate` binary: the backend and the commands around it.

mod assets;
mod audit;
mod bench;
mod classifier;
mod clock;
mod commands;
mod config;
mod endpoint;
mod evaluation;
mod gateway;
mod lanes;
mod review;
mod rows;
mod scanner;
mod server;
mod stored;
mod telemetry;
mod voting;

use std::io::{self, ErrorKind, IsTerminal};
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use commands::{Command, Status};

/// Keeps prompt injections in tool results away from AI agents
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") };
    let command = Arguments::parse().command;
    // Commands that print results keep quiet about their set-up.
    start_logging(if command.is_server() { "info" } else { "warn" });
    #[expect(deprecated, reason = "it builds everywhere with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let status = run(command).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != ErrorKind::BrokenPipe) {
            eprintln!("toolgate: {error:#}");
        }
        Status::Error
    });
    ExitCode::from(status as u8)
}

fn run(command: Command) -> anyhow::Result<Status> {
    if command.is_server() {
        telemetry::start()?;
    }
    let runtime = lanes::runtime(command.threads())?;
    let status = runtime.block_on(command.run());
    lanes::shut_down(runtime);
    telemetry::stop();
    status
}

fn start_logging(level: &str) {
    let default = |_| EnvFilter::new(format!("warn,toolgate={level},toolgate::assets=info"));
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_env("TOOLGATE_LOG").unwrap_or_else(default))
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();
}
