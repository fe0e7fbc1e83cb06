//! The `toolgate` binary: the backend and the commands around it.

mod assets;
mod classifier;
mod commands;
mod endpoint;
mod evaluation;
mod gateway;
mod rows;
mod scanner;
mod server;
mod voting;

use std::io::{self, ErrorKind, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::runtime::{Builder, Runtime};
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
    start_logging(command.log_level());
    #[expect(deprecated, reason = "it builds everywhere with only a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();

    let status = runtime(command.threads()).map_err(anyhow::Error::from).and_then(|runtime| {
        let status = runtime.block_on(command.run());
        // ONNX Runtime's exit handlers must not run under a batch.
        runtime.shutdown_timeout(Duration::from_secs(5));
        status
    });
    let status = status.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != ErrorKind::BrokenPipe) {
            eprintln!("toolgate: {error:#}");
        }
        Status::Error
    });
    ExitCode::from(status as u8)
}

/// All heavy work goes to the blocking pool, so its size is the number of cores in use.
fn runtime(threads: usize) -> io::Result<Runtime> {
    Builder::new_multi_thread()
        .worker_threads(threads.div_ceil(4))
        .max_blocking_threads(threads)
        // Each thread keeps a cache of tokenised words.
        .thread_keep_alive(Duration::from_secs(24 * 3600))
        .enable_all()
        .build()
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
