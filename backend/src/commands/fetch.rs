//! `toolgate fetch`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use super::Status;
use crate::assets::{Asset, Cache};
use crate::classifier::Device;

#[derive(clap::Args)]
pub struct Fetch {
    /// Where to put it all. Give this folder as TOOLGATE_CACHE [default: the cache]
    folder: Option<PathBuf>,
    /// The device that it is for. This machine needs none
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    device: Device,
    /// Leave out Envoy, which only `up`, `demo` and `bench` run
    #[arg(long)]
    without_envoy: bool,
    /// Leave out the vote's judge, which only --llm needs
    #[arg(long)]
    without_judge: bool,
    /// With 2, leave out tier 3's base weights
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(2..=3))]
    max_tier: u8,
}

impl Fetch {
    pub async fn run(self) -> Result<Status> {
        let folder = self.folder.map_or_else(|| Cache::of_user().map(|it| it.folder), Ok)?;
        let cache = Cache { folder, is_thorough: true };
        let with_cuda = self.device == Device::Cuda || self.device.narrow()? != Device::Cpu;
        for (is_wanted, asset) in [
            (true, Asset::OnnxRuntime { with_cuda: false }),
            (with_cuda, Asset::OnnxRuntime { with_cuda }),
            (!self.without_envoy, Asset::Envoy),
            (self.max_tier == 3, Asset::BaseWeights),
            (!self.without_judge, Asset::Judge),
        ] {
            if is_wanted {
                writeln!(io::stdout(), "{}", asset.get_into(&cache).await?.display())?;
            }
        }
        Ok(Status::Clean)
    }
}
