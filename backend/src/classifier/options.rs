//! The command-line options that choose models and thresholds.

use std::path::PathBuf;

use super::onnx::Device;
use super::tier3;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Classifier")]
#[group(id = "classifier")]
pub struct Options {
    /// Stop after this tier. With 1, which only `scan` and `eval` take, the patterns decide alone
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=3))]
    pub max_tier: u8,
    /// Threads for extraction and inference [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// How many verdicts to keep, for results that come again. 0 keeps none
    #[arg(long, value_name = "N", default_value_t = 16_384)]
    pub cache: u64,
    /// Where tier 3 runs
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    pub device: Device,
    /// The evidence at which a result is flagged. Higher gives fewer false alarms and more misses
    /// [default: the model's]
    #[arg(long, value_name = "LOGIT", allow_negative_numbers = true)]
    pub threshold: Option<f32>,
    /// Take the threshold from this file, which `toolgate calibrate` wrote
    #[arg(long, value_name = "FILE", conflicts_with = "threshold")]
    pub calibration: Option<PathBuf>,
    /// A folder with a tier-2 model to use instead of the built-in one
    #[arg(long, value_name = "FOLDER")]
    pub(super) model: Option<PathBuf>,
    /// ONNX Runtime's shared library [default: fetched on first use]
    #[arg(long, value_name = "FILE", env = "TOOLGATE_ONNXRUNTIME")]
    pub onnxruntime: Option<PathBuf>,
    #[command(flatten)]
    pub tier3: tier3::Options,
}

impl Options {
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or_else(cores, usize::from)
    }
}
