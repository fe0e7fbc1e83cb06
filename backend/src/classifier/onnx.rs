//! ONNX Runtime, and the choice of device.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ort::environment::Environment;
use ort::session::Session;
use ort::value::Tensor;
use ort::{AsPointer, ep};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::files::ModelFiles;
use super::queue::{Network, Runtime};
use crate::assets::Asset;

const WEIGHTS_FOLDER: &str = "session.model_external_initializers_file_folder_path";
const NO_FALLBACK: &str = "session.disable_cpu_ep_fallback";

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

/// ONNX Runtime itself, loaded once for all models.
pub struct Engine {
    environment: &'static Environment,
    device: Device,
}

impl Engine {
    pub async fn load(library: Option<&Path>, device: Device) -> Result<Self> {
        let device = device.narrow()?;
        // A process can have only one, and `demo` runs two backends.
        static ENVIRONMENT: OnceCell<Environment> = OnceCell::const_new();
        let create = async || {
            let library = match library {
                Some(path) => path.to_owned(),
                None => Asset::OnnxRuntime { with_cuda: device != Device::Cpu }.get().await?,
            };
            let builder =
                ort::init_from(library).map_err(|it| anyhow!("can't load ONNX Runtime: {it}"))?;
            anyhow::Ok(builder.with_telemetry(false).build()?)
        };
        let environment = ENVIRONMENT.get_or_try_init(create).await?;
        Ok(Self { environment, device })
    }

    /// `weights` is the folder of any file that the model points into. Each of `networks` is tried.
    /// A model without a form for the GPU stays on the CPU.
    pub async fn open(
        self: &Arc<Self>,
        model: Cow<'static, [u8]>,
        for_gpu: Option<ModelFiles>,
        weights: Option<PathBuf>,
        networks: &'static [Network],
    ) -> Result<Onnx> {
        let engine = Arc::clone(self);
        let open_on_best_device = move || {
            let open = |model: &[u8], on_gpu| {
                let onnx = engine.open_on(model, weights.as_deref(), on_gpu)?;
                networks.iter().try_for_each(|&it| onnx.run(it, vec![0; 16], 1).map(drop))?;
                anyhow::Ok(onnx)
            };
            let on_cpu = || open(&model, false).context("can't load the model");
            let Some(files) = for_gpu else { return on_cpu() };
            let on_gpu = || open(&files.gpu_model()?, true);
            match engine.device {
                Device::Cpu => on_cpu(),
                Device::Cuda => on_gpu().context("--device cuda: can't run the model on CUDA"),
                Device::Auto => on_gpu()
                    .inspect(|_| tracing::info!("--device auto chose CUDA"))
                    .or_else(|error| {
                        tracing::warn!(
                            "--device auto chose the CPU, because CUDA failed: {error:#}"
                        );
                        on_cpu()
                    }),
            }
        };
        spawn_blocking(open_on_best_device).await?
    }

    fn open_on(&self, model: &[u8], weights: Option<&Path>, is_on_gpu: bool) -> Result<Onnx> {
        let cuda = is_on_gpu.then(cuda);
        let message = |error| anyhow!("{error}");
        // Each of our threads runs a batch of its own, and shapes vary too much to plan memory.
        let mut builder = Session::builder(self.environment)?
            .with_intra_threads(1)
            .map_err(message)?
            .with_memory_pattern(false)
            .map_err(message)?
            .with_execution_providers(cuda.as_slice())
            .map_err(message)?;
        if is_on_gpu {
            builder = builder.with_config_entry(NO_FALLBACK, "1").map_err(message)?;
        }
        if let Some(folder) = weights {
            let folder = folder.to_str().context("the weights' path is not UTF-8")?;
            builder = builder.with_config_entry(WEIGHTS_FOLDER, folder).map_err(message)?;
        }
        Ok(Onnx { session: builder.commit_from_memory(model)?, is_on_gpu })
    }
}

fn cuda() -> ep::ExecutionProviderDispatch {
    use ep::cuda::AttentionBackend as Attention;
    ep::CUDA::default()
        // These need no plan for each shape, and batches come in all sizes.
        .with_attention_backend(
            Attention::FLASH_ATTENTION | Attention::EFFICIENT_ATTENTION | Attention::MATH,
        )
        // After running out of memory, a smaller batch must not ask for twice as much.
        .with_arena_extend_strategy(ep::ArenaExtendStrategy::SameAsRequested)
        .build()
        .error_on_failure()
}

/// Loading tier 3 frees some hundreds of megabytes, which glibc would keep.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks the heap itself.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub struct Onnx {
    session: Session,
    pub is_on_gpu: bool,
}

impl Runtime for Onnx {
    fn run(&self, network: Network, ids: Vec<i32>, rows: usize) -> Result<Vec<f32>> {
        let shape = [rows, ids.len() / rows, network.outputs()];
        match network {
            Network::Decider => self.scores(ids, None, &shape),
            // Tier 2 has one output for each token, and no axis for it.
            _ => self.scores(ids, Some(network == Network::Reader), &shape[..2]),
        }
    }
}

impl Onnx {
    /// `shape` is that of the output, and starts with the number of rows in `ids`.
    pub fn scores(
        &self,
        ids: Vec<i32>,
        use_reader: Option<bool>,
        shape: &[usize],
    ) -> Result<Vec<f32>> {
        let mut scores =
            Tensor::from_array((shape.to_vec(), vec![0.0_f32; shape.iter().product()]))?;
        let ids = Tensor::from_array(([shape[0], ids.len() / shape[0]], ids))?;
        let input_count = 1 + usize::from(use_reader.is_some());
        let use_reader = Tensor::from_array(((), vec![use_reader.unwrap_or_default()]))?;

        let (input_names, inputs) =
            ([c"ids".as_ptr(), c"use_reader".as_ptr()], [ids.ptr(), use_reader.ptr()]);
        let (output_names, mut outputs) = ([c"scores".as_ptr()], [scores.ptr_mut()]);
        // `Session::run` is exclusive, which would cost a copy of the weights for each thread.
        // SAFETY: ONNX Runtime allows concurrent `Run` calls on one session. The arrays have at
        // least the lengths given and outlive the call, and it checks the tensors' shapes.
        unsafe {
            ort::Error::result_from_status((ort::api().Run)(
                self.session.ptr().cast_mut(),
                ptr::null(),
                input_names.as_ptr(),
                inputs.as_ptr(),
                input_count,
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
