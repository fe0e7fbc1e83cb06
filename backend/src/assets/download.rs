//! Fetches a file, and checks its hash.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Client, Response};
use sha2::{Digest, Sha256};
use url::Url;

use super::wheels::Wheel;

const PUBLIC_INDEX: &str = "https://pypi.org/simple";
const ATTEMPTS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(180);

/// A download that breaks off or is corrupt is started again.
pub async fn fetch(url: Url, pinned: &str, to: &mut File) -> Result<()> {
    for _ in 1..ATTEMPTS {
        let Err(error) = fetch_once(url.clone(), pinned, to).await else { return Ok(()) };
        tracing::warn!("fetching it again: {error:#}");
    }
    fetch_once(url, pinned, to).await
}

async fn fetch_once(url: Url, pinned: &str, to: &mut File) -> Result<()> {
    to.set_len(0)?;
    to.rewind()?;
    let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
    let mut response = get(url).await?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::new(response.content_length().unwrap_or_default()).with_style(style);
    let mut hash = Sha256::new();
    while let Some(chunk) = response.chunk().await? {
        hash.update(&chunk);
        to.write_all(&chunk)?;
        bar.inc(chunk.len() as u64);
    }
    bar.finish_and_clear();
    let found = hex::encode(hash.finalize());
    ensure!(found == pinned, "{name} has the SHA-256 {found}, not the pinned {pinned}");
    Ok(())
}

/// The wheel's address, from its project's page. Mirrors serve that page as HTML.
pub async fn locate(wheel: &Wheel) -> Result<Url> {
    let index = std::env::var("PIP_INDEX_URL").unwrap_or_else(|_| PUBLIC_INDEX.into());
    let page = Url::parse(&format!("{}/{}/", index.trim_end_matches('/'), wheel.project))
        .context("PIP_INDEX_URL is not a URL")?;
    let html = get(page.clone()).await?.text().await?;
    let link = (html.split("href=\"").skip(1))
        .filter_map(|rest| page.join(rest.split('"').next()?).ok())
        .find(|link| link.path().ends_with(&wheel.file));
    link.with_context(|| format!("the package index doesn't list {}", wheel.file))
}

async fn get(url: Url) -> Result<Response> {
    let client = Client::builder().connect_timeout(PATIENCE).read_timeout(PATIENCE).build()?;
    Ok(client.get(url).header("accept", "text/html, */*").send().await?.error_for_status()?)
}
