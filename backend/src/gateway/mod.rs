//! Envoy, the filter and the backend, run together in front of some upstreams.

mod admin;
mod bootstrap;
mod plan;
mod upstream;

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};
use toolgate_core::memory::KEYS_VARIABLE;
use toolgate_core::wire::TOKEN_VARIABLE;

use crate::config::keys;
use crate::server::{self, Server, Shared};
use crate::{assets, scanner, stored, voting};
pub use admin::Admin;
use bootstrap::{ADMIN_SOCKET, FILTER_FILE, bootstrap, plugin, plugin_file};
pub use plan::{Frontage, Plan};
pub use upstream::Upstream;

pub static FILTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/filter.wasm"));
const START_TIME: Duration = Duration::from_secs(120);
/// An event stream may never end, so requests get only this long at the end.
const DRAIN_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, clap::Args)]
#[group(id = "gateway")]
pub struct Options {
    /// The Envoy binary, 1.36 or later [default: the one on PATH, or else fetched on first use]
    #[arg(long, value_name = "FILE", env = "TOOLGATE_ENVOY")]
    pub envoy: Option<PathBuf>,
    /// Where the backend serves /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = crate::config::socket_address)]
    backend_listen: SocketAddr,
    #[command(flatten)]
    pub server: server::Options,
    #[command(flatten)]
    pub scanner: scanner::Options,
}

/// Envoy is killed when this is dropped.
pub struct Gateway {
    /// One for each route.
    pub addresses: Vec<SocketAddr>,
    pub backend: Backend,
    envoy: Child,
    admin: Admin,
    plugins: Plugins,
}

pub struct Backend {
    pub address: SocketAddr,
    pub token: String,
    pub shared: Arc<Shared>,
}

/// The files through which a plan reaches the filter.
struct Plugins {
    /// Only this user can open it.
    folder: TempDir,
    plan: Plan,
    key_changes: usize,
}

impl Plugins {
    fn write(&self) -> Result<()> {
        let folder = self.folder.path();
        // Keys that can't change stay out of files.
        let keys = self
            .plan
            .keys
            .as_deref()
            .filter(|_| keys::are_in_file())
            .map(|it| (it, self.key_changes));
        for (route, settings) in self.plan.settings()?.iter().enumerate() {
            let json = plugin(folder, route, settings, keys)?.to_string();
            stored::replace(&folder.join(plugin_file(route)), json.as_bytes())?;
        }
        Ok(())
    }
}

impl Gateway {
    /// Returns once the addresses accept connections. Envoy starts last, so all is ready by then.
    pub async fn start(
        plan: Plan,
        options: &Options,
        voting: &voting::Options,
        log_level: &str,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("toolgate")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()?;
        let plugins = Plugins { folder, plan, key_changes: 0 };
        plugins.write()?;
        let (plan, folder) = (&plugins.plan, plugins.folder.path());
        with_free_addresses(&plan.routes)?;
        let backend = Backend::start(plan, options, voting).await?;
        let program = match &options.envoy {
            Some(path) => path.clone(),
            None => assets::envoy().await?,
        };

        let (routes, config) = (with_free_addresses(&plan.routes)?, folder.join("envoy.json"));
        fs::write(folder.join(FILTER_FILE), FILTER)?;
        fs::write(&config, bootstrap(folder, &routes, backend.address)?.to_string())?;
        let envoy = envoy_command(&program, &config)
            .args(["--log-level", log_level])
            .args(["--concurrency", &options.scanner.classifier.threads().min(8).to_string()])
            .env(TOKEN_VARIABLE, &backend.token)
            .envs(plan.keys.iter().map(|keys| (KEYS_VARIABLE, keys)))
            .spawn()
            .with_context(|| format!("can't run Envoy at {}", program.display()))?;
        let admin = Admin::new(&folder.join(ADMIN_SOCKET))?;
        backend.shared.envoy.get_or_init(|| admin.clone());

        let addresses: Vec<SocketAddr> = routes.iter().map(|route| route.listen).collect();
        let ready = join_all(addresses.clone().into_iter().map(accepts_connections));
        let mut gateway = Self { addresses, backend, envoy, admin, plugins };
        tokio::select! {
            _ = ready => Ok(gateway),
            error = gateway.failure() => Err(error),
            () = tokio::time::sleep(START_TIME) => bail!("Envoy did not start in {START_TIME:?}"),
        }
    }

    /// Whether `plan` can take the place of the running one.
    pub fn check(&self, plan: &Plan) -> Result<()> {
        let old = &self.plugins.plan;
        let places = |plan: &Plan| {
            plan.routes.iter().map(|it| (it.listen, it.upstream.clone())).collect::<Vec<_>>()
        };
        ensure!(places(plan) == places(old), "a change of upstreams needs a restart");
        let has_vote = plan.policy.memory.vote.is_some();
        ensure!(
            !has_vote || plan.policy.memory == old.policy.memory,
            "with a vote, a change of memory settings needs a restart"
        );
        plan.settings().map(drop)
    }

    /// Puts another policy or other keys in force, without losing a request.
    pub fn apply(&mut self, plan: Plan) -> Result<()> {
        self.plugins.key_changes += usize::from(plan.keys != self.plugins.plan.keys);
        self.plugins.plan = plan;
        self.plugins.write()
    }

    pub fn envoy_process(&self) -> Option<u32> {
        self.envoy.id()
    }

    /// Completes only if Envoy stops by itself.
    pub async fn failure(&mut self) -> Error {
        match self.envoy.wait().await {
            Ok(status) => anyhow!("Envoy stopped ({status}); its own messages are above"),
            Err(error) => error.into(),
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        let _ = tokio::time::timeout(DRAIN_TIME, self.admin.drain()).await;
        Ok(self.envoy.kill().await?)
    }
}

impl Backend {
    async fn start(plan: &Plan, options: &Options, voting: &voting::Options) -> Result<Self> {
        let (token, classifier) =
            (hex::encode(rand::random::<[u8; 32]>()), &options.scanner.classifier);
        let mut server = Server::bind(
            options.backend_listen,
            Some(token.clone()),
            &options.server,
            classifier.threads(),
        )
        .await?;
        server.bind_relay(voting, true).await?;
        let (address, shared) = (server.address()?, Arc::clone(&server.shared));
        let (patterns, memory) = (options.scanner.patterns()?, plan.policy.memory.clone());
        let loaded = server.load(patterns, classifier.clone(), voting.clone(), memory);
        tokio::spawn(server.run(std::future::pending()));
        loaded.await?;
        tracing::info!("the metrics are at http://{address}/metrics");
        Ok(Self { address, token, shared })
    }
}

/// Envoy would share a port with another Envoy, and doesn't say which one it took for port 0.
fn with_free_addresses(routes: &[Frontage]) -> Result<Vec<Frontage>> {
    // It doesn't listen, since a connection that is accepted is the sign that all is ready.
    let bind = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        anyhow::Ok((socket.local_addr()?, socket))
    };
    let (mut placed, mut sockets) = (Vec::<Frontage>::new(), Vec::new());
    for route in routes {
        let (listen, socket) =
            bind(route.listen).with_context(|| format!("can't listen on {}", route.listen))?;
        ensure!(placed.iter().all(|it| it.listen != listen), "two upstreams can't share {listen}");
        placed.push(Frontage { listen, ..route.clone() });
        sockets.push(socket);
    }
    Ok(placed)
}

fn envoy_command(program: &Path, config: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("--config-path").arg(config).arg("--disable-hot-restart");
    command.args(["--log-format", "%Y-%m-%dT%T.%e %l envoy: %v"]);
    // In a group of its own it doesn't get Ctrl-C, which would look like a failure.
    command.stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe {
        use rustix::process::{Signal, set_parent_process_death_signal};
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command
}

async fn accepts_connections(address: SocketAddr) {
    while TcpStream::connect(address).await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
