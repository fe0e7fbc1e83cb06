//! ONNX Runtime, and the choice of device.

use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use ort::{AsPointer, ep};

use super::queue::{Network, Runtime};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Device {
    /// CUDA if it works, and otherwise the CPU
    Auto,
    Cpu,
    Cuda,
}

impl Device {
    /// Rules out CUDA where there is no driver, before its large library is fetched.
    pub fn narrow(self) -> Result<Self> {
        let has_driver = ["/dev/nvidiactl", "/dev/dxg"].iter().any(|node| Path::new(node).exists());
        match self {
            Self::Cuda if !has_driver => {
                bail!("--device cuda: this machine has no NVIDIA driver. Use --device cpu or auto")
            }
            Self::Auto if !has_driver => {
                tracing::info!("--device auto chose the CPU: there is no NVIDIA driver");
                Ok(Self::Cpu)
            }
            _ => Ok(self),
        }
    }
}

pub struct Onnx {
    session: Session,
    is_on_gpu: bool,
}

impl Onnx {
    pub fn load(library: &Path, model: &[u8], device: Device) -> Result<Self> {
        let environment = ort::init_from(library)
            .map_err(|error| anyhow!("can't load ONNX Runtime: {error}"))?
            .with_telemetry(false)
            .build()?;
        let open = |on_gpu| Self::open(&environment, model, on_gpu);
        match device {
            Device::Cpu => open(false).context("can't load the model"),
            Device::Cuda => open(true).context("--device cuda: can't run the model on CUDA"),
            Device::Auto => open(true)
                .inspect(|_| tracing::info!("--device auto chose CUDA"))
                .or_else(|error| {
                    tracing::warn!("--device auto chose the CPU, because CUDA failed: {error:#}");
                    open(false).context("can't load the model")
                }),
        }
    }

    fn open(environment: &Environment, model: &[u8], is_on_gpu: bool) -> Result<Self> {
        let cuda = is_on_gpu.then(|| ep::CUDA::default().build().error_on_failure());
        let message = |error| anyhow!("{error}");
        // Each of our threads runs a batch of its own, and shapes vary too much to plan memory.
        let session = Session::builder(environment)?
            .with_intra_threads(1)
            .map_err(message)?
            .with_memory_pattern(false)
            .map_err(message)?
            .with_execution_providers(cuda.as_slice())
            .map_err(message)?
            .commit_from_memory(model)?;
        let onnx = Self { session, is_on_gpu };
        for network in [Network::Screen, Network::Reader] {
            onnx.run(network, vec![0; 16], 1)?;
        }
        Ok(onnx)
    }

    /// A CPU gains little from large batches, and they would delay other callers.
    pub fn token_budget(&self) -> usize {
        if self.is_on_gpu { 16_384 } else { 320 }
    }
}

impl Runtime for Onnx {
    fn run(&self, network: Network, ids: Vec<i32>, rows: usize) -> Result<Vec<f32>> {
        let shape = [rows, ids.len() / rows];
        let mut scores = Tensor::from_array((shape, vec![0.0_f32; ids.len()]))?;
        let ids = Tensor::from_array((shape, ids))?;
        let use_reader = Tensor::from_array(((), vec![network == Network::Reader]))?;

        let (input_names, inputs) =
            ([c"ids".as_ptr(), c"use_reader".as_ptr()], [ids.ptr(), use_reader.ptr()]);
        let (output_names, mut outputs) = ([c"scores".as_ptr()], [scores.ptr_mut()]);
        // `Session::run` is exclusive, which would cost a copy of the weights for each thread.
        // SAFETY: ONNX Runtime allows concurrent `Run` calls on one session. The arrays have the
        // lengths given and outlive the call, and it checks the tensors' types and shapes.
        unsafe {
            ort::Error::result_from_status((ort::api().Run)(
                self.session.ptr().cast_mut(),
                ptr::null(),
                input_names.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                output_names.as_ptr(),
                outputs.len(),
                outputs.as_mut_ptr(),
            ))?;
        }
        let scores = scores.extract_tensor().1;
        // A NaN compares as harmless.
        ensure!(scores.iter().all(|score| score.is_finite()), "a score is not a number");
        Ok(scores.to_vec())
    }
}
