//! `toolgate questions`.

use std::io::{self, Write};

use anyhow::Result;

use super::Status;
use crate::classifier::system_one_questions;

pub fn run() -> Result<Status> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&system_one_questions())?)?;
    Ok(Status::Clean)
}
