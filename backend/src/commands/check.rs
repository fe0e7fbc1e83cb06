//! `toolgate check`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use toolgate_core::patterns::Patterns;
use toolgate_core::settings::Settings;

use super::Status;
use crate::clock::unix_time;
use crate::config::policy;
use crate::gateway::Frontage;

#[derive(clap::Args)]
pub struct Check {
    /// The policy, in YAML or JSON
    #[arg(required_unless_present = "schema")]
    file: Option<PathBuf>,
    /// Print it as JSON with all defaults filled in, as a plugin's configuration takes it
    #[arg(long)]
    print: bool,
    /// Print the JSON Schema of a policy
    #[arg(long, conflicts_with = "file")]
    schema: bool,
}

impl Check {
    pub fn run(self) -> Result<Status> {
        let mut out = io::stdout().lock();
        let Some(path) = &self.file else {
            writeln!(out, "{}", serde_json::to_string_pretty(&schemars::schema_for!(Settings))?)?;
            return Ok(Status::Clean);
        };
        let (policy, name) = (policy::read(path)?, path.display());
        let check = || {
            policy.check()?;
            Patterns::new(&policy.patterns)?;
            Frontage::all_in(&policy)
        };
        check().with_context(|| name.to_string())?;
        for (index, exception) in policy.exceptions.iter().enumerate() {
            if exception.has_expired(unix_time()) {
                eprintln!("toolgate: {name}: exceptions[{index}] expired on {}", exception.expires);
            }
        }
        match self.print {
            true => writeln!(out, "{}", serde_json::to_string_pretty(&policy)?)?,
            false => writeln!(out, "{name} is valid.")?,
        }
        Ok(Status::Clean)
    }
}
