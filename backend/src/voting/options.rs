//! The command-line options of memory routes and the vote.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use toolgate_core::memory::MemorySettings;
use url::Url;

use super::{LLM, judge};
use crate::config::{read_json, socket_address};
use crate::endpoint::{Endpoint, http_url};

const KEY_VARIABLE: &str = "TOOLGATE_LLM_KEY";

#[derive(Debug, Clone, clap::Parser)]
#[command(next_help_heading = "Memory")]
#[group(id = "voting")]
pub struct Options {
    /// Settings for memory routes, as JSON. The keys are in TOOLGATE_MEMORY_KEYS
    #[arg(long, value_name = "FILE")]
    pub memory: Option<PathBuf>,
    /// Turns the vote on. The agent's LLM, such as https://api.openai.com
    #[arg(long, value_name = "URL", value_parser = http_url)]
    pub llm: Option<Url>,
    /// Where agents connect instead of that LLM
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8081", value_parser = socket_address)]
    pub llm_listen: SocketAddr,
    /// The model that /v1/memory/answer asks there, with the key in TOOLGATE_LLM_KEY
    #[arg(long, value_name = "NAME", requires = "llm")]
    pub llm_model: Option<String>,
    /// How long one run may take
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u16).range(1..))]
    pub llm_timeout: u16,
    #[command(flatten)]
    pub judge: judge::Options,
}

impl Default for Options {
    fn default() -> Self {
        <Self as clap::Parser>::parse_from([""])
    }
}

impl Options {
    /// Those of `--memory`, or else `settings`. With `--llm`, they have a vote.
    pub fn settings(&self, mut settings: MemorySettings) -> Result<MemorySettings> {
        if self.memory.is_some() {
            ensure!(
                settings == MemorySettings::default(),
                "give memory settings in the policy or in --memory, not both"
            );
            settings = read_settings(self.memory.as_deref())?;
        }
        ensure!(self.llm.is_some() || settings.vote.is_none(), "memory: a vote needs --llm");
        if self.llm.is_some() {
            settings.vote.get_or_insert_default();
        }
        settings.check()?;
        Ok(settings)
    }

    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(self.llm_timeout.into())
    }

    pub(super) fn own_endpoint(&self) -> Result<Option<Endpoint>> {
        let named = self.llm.as_ref().zip(self.llm_model.as_deref());
        named
            .map(|(url, model)| {
                Endpoint::new(LLM, chat_url(url), model, KEY_VARIABLE, self.patience())
            })
            .transpose()
    }
}

/// `base` with a client's `path`, which has its own `/v1`.
pub(super) fn join(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    let prefix = base.path().trim_end_matches('/').trim_end_matches("/v1");
    url.set_path(&format!("{prefix}{path}"));
    url
}

pub(super) fn chat_url(base: &Url) -> Url {
    if base.path().ends_with("/chat/completions") {
        base.clone()
    } else {
        join(base, "/v1/chat/completions")
    }
}

pub fn read_settings(path: Option<&Path>) -> Result<MemorySettings> {
    path.map_or_else(|| Ok(MemorySettings::default()), |path| read_json("--memory", path))
}
