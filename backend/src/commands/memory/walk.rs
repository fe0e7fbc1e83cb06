//! Goes through the records of a store, straight to the store and not through the gate.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Client;
use reqwest::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use serde_json::Value;
use toolgate_core::exchange::VERIFIED_HEADER;
use toolgate_core::memory::stores::{Call, Catalogue, store};
use toolgate_core::memory::{Keys, MemorySettings, Notary, Record};
use toolgate_core::protocol::Protocol;
use url::Url;

use crate::clock::unix_time;
use crate::commands::choice;
use crate::endpoint::{self, http_url};
use crate::voting::read_settings;

const PAGE: usize = 200;
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
#[group(id = "walk")]
pub struct Options {
    /// The store itself, such as http://localhost:8000. For a Chroma database other than the
    /// default, add /api/v2/tenants/NAME/databases/NAME
    #[arg(long, value_name = "URL", value_parser = http_url)]
    upstream: Url,
    /// chroma or qdrant
    #[arg(long, value_name = "NAME", default_value = "chroma", value_parser = choice::<Protocol>)]
    protocol: Protocol,
    /// Only this collection, by name [default: all]
    #[arg(long, value_name = "NAME")]
    collection: Vec<String>,
    /// The route's memory settings, as JSON
    #[arg(long, value_name = "FILE")]
    memory: Option<PathBuf>,
    /// Whose all the records in those collections are, if the settings name a source of tenants
    #[arg(long, value_name = "NAME", requires = "collection")]
    tenant: Option<String>,
    /// A header for the store, such as "api-key: KEY"
    #[arg(long, value_name = "NAME: VALUE", env = "TOOLGATE_STORE_HEADER", hide_env_values = true)]
    header: Option<String>,
}

pub struct Walk<'a> {
    options: &'a Options,
    pub settings: MemorySettings,
    keys: Keys,
    client: Client,
    pub progress: ProgressBar,
}

/// Some records of one collection.
pub struct Page<'a> {
    pub name: &'a str,
    pub id: &'a str,
    pub notary: Notary<'a>,
    pub records: Vec<Record>,
}

impl<'a> Walk<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let settings = read_settings(options.memory.as_deref())?;
        ensure!(
            settings.tenant.is_some() == options.tenant.is_some(),
            "--tenant goes with a \"tenant\" in the --memory settings, which needs it"
        );
        let style = ProgressStyle::with_template("{spinner} {pos} records, {elapsed}")?;
        let progress = ProgressBar::no_length().with_style(style);
        Ok(Self {
            options,
            settings,
            keys: Keys::parse(crate::config::keys::read()?.as_deref())?,
            client: endpoint::client()?,
            progress,
        })
    }

    fn catalogue(&self) -> Result<&dyn Catalogue> {
        let catalogue =
            store(self.options.protocol, &self.settings).and_then(|store| store.catalogue());
        catalogue.context("--protocol must be chroma or qdrant")
    }

    fn root(&self) -> &str {
        self.options.upstream.path().trim_end_matches('/')
    }

    pub async fn for_each_page(
        &self,
        mut visit: impl AsyncFnMut(Page<'_>) -> Result<()>,
    ) -> Result<()> {
        let (catalogue, wanted) = (self.catalogue()?, &self.options.collection);
        let unclear = "the store's reply could not be understood";
        let mut collections = catalogue
            .collections(self.send(catalogue.list_collections(self.root())).await?)
            .context(unclear)?;
        if let Some(missing) =
            wanted.iter().find(|name| collections.iter().all(|it| it.0 != **name))
        {
            bail!("the store has no collection {missing:?}");
        }
        collections.retain(|(name, _)| wanted.is_empty() || wanted.contains(name));

        let tenant = self.options.tenant.as_deref().unwrap_or_default();
        for (name, id) in &collections {
            let mut next = Some(Value::Null);
            while let Some(cursor) = next {
                let reply =
                    self.send(catalogue.list_records(self.root(), id, &cursor, PAGE)).await?;
                let records;
                (records, next) = catalogue.records(reply, &cursor).context(unclear)?;
                let (count, notary) = (
                    records.len(),
                    Notary::new(&self.keys, &self.settings, tenant, id, unix_time()),
                );
                visit(Page { name, id, notary, records }).await?;
                self.progress.inc(count as u64);
            }
        }
        Ok(())
    }

    pub async fn add_tags(&self, collection: &str, tags: &[(String, String)]) -> Result<()> {
        self.send(self.catalogue()?.add_tags(self.root(), collection, tags)).await.map(drop)
    }

    async fn send(&self, call: Call) -> Result<Value> {
        let url = self.options.upstream.join(&call.path)?;
        let mut request = self.client.request(call.method.parse()?, url).timeout(PATIENCE);
        if let Some(header) = &self.options.header {
            let (name, value) = header.split_once(':').context("--header takes NAME: VALUE")?;
            request = request
                .header(name.trim().parse::<HeaderName>()?, value.trim().parse::<HeaderValue>()?);
        }
        let sent = async {
            request
                .header(CONTENT_TYPE, "application/json")
                .body(call.body)
                .send()
                .await?
                .error_for_status()
        };
        let response = sent
            .await
            .map_err(reqwest::Error::without_url)
            .with_context(|| format!("the store's {}", call.path))?;
        ensure!(
            !response.headers().contains_key(VERIFIED_HEADER),
            "--upstream is a Toolgate, which hides tags and unsigned records. Name the store itself"
        );
        Ok(response.json().await?)
    }
}
