//! What a gateway stands in front of, and under which policy.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use toolgate_core::guard::Guard;
use toolgate_core::memory::MemorySettings;
use toolgate_core::protocol::Protocol;
use toolgate_core::settings::{MAX_BODY_BYTES, Settings};

use super::Upstream;
use crate::config::socket_address;

/// One upstream, and the address that stands in for it.
#[derive(Debug, Clone, PartialEq)]
pub struct Frontage {
    pub listen: SocketAddr,
    pub upstream: Upstream,
    /// `None` leaves it to the policy.
    pub protocol: Option<Protocol>,
}

impl Frontage {
    /// Those that a policy names.
    pub fn all_in(policy: &Settings) -> Result<Vec<Self>> {
        let routes = policy.upstreams.iter().enumerate().map(|(index, it)| {
            let field = |name| format!("upstreams[{index}].{name}");
            Ok(Self {
                listen: socket_address(&it.listen).context(field("listen"))?,
                upstream: it.url.parse::<Upstream>().context(field("url"))?,
                protocol: it.protocol,
            })
        });
        let routes: Vec<Self> = routes.collect::<Result<_>>()?;
        for (index, Self { listen, .. }) in routes.iter().enumerate() {
            let is_taken =
                listen.port() != 0 && routes[..index].iter().any(|it| it.listen == *listen);
            ensure!(!is_taken, "upstreams[{index}].listen: another upstream has {listen}");
        }
        Ok(routes)
    }
}

#[derive(Clone, PartialEq)]
pub struct Plan {
    pub routes: Vec<Frontage>,
    pub policy: Settings,
    /// For memory stores.
    pub keys: Option<String>,
}

impl Plan {
    pub fn single(listen: SocketAddr, upstream: Upstream, protocol: Protocol) -> Self {
        let route = Frontage { listen, upstream, protocol: Some(protocol) };
        Self { routes: vec![route], policy: Settings::default(), keys: None }
    }

    /// The filter's settings for each route. The filter would find the same faults, but later.
    pub(super) fn settings(&self) -> Result<Vec<Settings>> {
        let mut all: Vec<Settings> =
            self.routes.iter().map(|route| self.settings_for(route)).collect();
        // With no store among them, memory settings are a mistake, which the check names.
        let is_store = |settings: &Settings| settings.protocols().any(Protocol::is_store);
        if all.iter().any(is_store) {
            let is_mapped =
                |settings: &Settings| settings.protocols().any(|it| it == Protocol::Memory);
            let has_mapped = all.iter().any(is_mapped);
            for settings in &mut all {
                if !is_store(settings) {
                    settings.memory = MemorySettings::default();
                } else if has_mapped && !is_mapped(settings) {
                    settings.memory.mapping = None;
                }
            }
        }
        all.iter().try_for_each(|it| Guard::new(it.clone(), self.keys.as_deref(), 0).map(drop))?;
        Ok(all)
    }

    fn settings_for(&self, route: &Frontage) -> Settings {
        Settings {
            protocol: route.protocol.unwrap_or(self.policy.protocol),
            upstream_host: Some(route.upstream.authority.clone()),
            upstreams: Vec::new(),
            backend_cluster: Settings::default().backend_cluster,
            hold_headers: true,
            buffer_limit_bytes: MAX_BODY_BYTES,
            ..self.policy.clone()
        }
    }
}
