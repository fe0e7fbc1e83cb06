//! `toolgate memory`.

mod compare;
mod list;
mod sign;
mod walk;

use std::io::{self, Write};

use anyhow::{Result, anyhow};
use toolgate_core::memory::Keys;

use super::Status;

#[derive(clap::Subcommand)]
pub enum Memory {
    /// Make a key for TOOLGATE_MEMORY_KEYS
    Key {
        /// Its name in tags [default: a random one]
        id: Option<String>,
    },
    /// Scan and sign the records that a store already holds. Exit status 1 if some were left
    #[command(alias = "enroll")]
    Enrol(Box<sign::Enrol>),
    /// Sign verified records again with the first key. Exit status 1 if some were left
    Rotate(Box<sign::Rotate>),
    /// List records with their writers and times, as JSON Lines
    List(Box<list::List>),
    /// Show whether the vote's judge takes two answers for the same
    Compare(Box<compare::Compare>),
}

pub fn new_key(id: &str) -> String {
    format!("{id}:{}", hex::encode(rand::random::<[u8; 32]>()))
}

impl Memory {
    pub async fn run(self) -> Result<Status> {
        match self {
            Self::Key { id } => {
                let id =
                    id.unwrap_or_else(|| format!("k{}", hex::encode(rand::random::<[u8; 3]>())));
                let key = new_key(&id);
                Keys::parse(Some(&key))
                    .map_err(|_| anyhow!("an id is 1 to 32 letters, digits, - or _"))?;
                writeln!(io::stdout(), "{key}")?;
                Ok(Status::Clean)
            }
            Self::Enrol(command) => command.run().await,
            Self::Rotate(command) => command.run().await,
            Self::List(command) => command.run().await,
            Self::Compare(command) => command.run().await,
        }
    }

    pub fn threads(&self) -> usize {
        match self {
            Self::Enrol(command) => command.scanner.classifier.threads(),
            _ => 1,
        }
    }
}
