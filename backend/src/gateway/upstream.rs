//! The server that `up` stands in front of.

use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use url::{Host, Position, Url};

#[derive(Debug, Clone, PartialEq)]
pub struct Upstream {
    /// Such as `https://tools.example`.
    pub origin: String,
    /// What a `Host` header calls it.
    pub authority: String,
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl Upstream {
    pub fn is_address(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok()
    }

    /// Whether it may be one of several sites on its server, and so needs its own `Host` header.
    pub fn is_virtual_host(&self) -> bool {
        self.is_tls || !self.is_address() && self.host != "localhost"
    }
}

impl FromStr for Upstream {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let expected = "expected a URL such as http://localhost:8000";
        let url = Url::parse(text).context(expected)?;
        ensure!(matches!(url.scheme(), "http" | "https"), expected);
        let origin = url.origin().ascii_serialization();
        ensure!(
            url.as_str() == format!("{origin}/"),
            "give only {origin}: clients' paths, queries and credentials pass unchanged"
        );
        Ok(Self {
            origin,
            authority: url[Position::BeforeHost..Position::AfterPort].into(),
            host: match url.host().context(expected)? {
                Host::Ipv6(address) => address.to_string(),
                host => host.to_string(),
            },
            port: url.port_or_known_default().context(expected)?,
            is_tls: url.scheme() == "https",
        })
    }
}
