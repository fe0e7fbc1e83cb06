//! The threads that do heavy work. Large results get threads of low priority, so that the system
//! interrupts them, even in mid-batch, for a small one.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};

/// Under full load from small results, large ones still get about a tenth of the processor.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// Each must stop before the process does.
static BULK_RUNTIMES: Mutex<Vec<Runtime>> = Mutex::new(Vec::new());

fn bulk_runtimes() -> MutexGuard<'static, Vec<Runtime>> {
    BULK_RUNTIMES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// All heavy work goes to the blocking pool, so its size is the number of cores in use.
fn builder(threads: usize) -> Builder {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads.div_ceil(4))
        .max_blocking_threads(threads)
        // Each thread keeps a cache of tokenised words.
        .thread_keep_alive(Duration::from_secs(24 * 3600))
        .enable_all();
    builder
}

pub fn runtime(threads: usize) -> io::Result<Runtime> {
    builder(threads).build()
}

/// ONNX Runtime's exit handlers must not run under a batch.
pub fn shut_down(runtime: Runtime) {
    for runtime in [runtime].into_iter().chain(bulk_runtimes().drain(..)) {
        runtime.shutdown_timeout(Duration::from_secs(5));
    }
}

pub struct BulkLane(Handle);

impl BulkLane {
    pub fn new(threads: usize) -> io::Result<Self> {
        let lower_priority = || {
            // Only on Linux does a thread have a priority of its own.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(NICENESS);
        };
        let runtime = builder(threads).worker_threads(1).on_thread_start(lower_priority).build()?;
        let handle = runtime.handle().clone();
        bulk_runtimes().push(runtime);
        Ok(Self(handle))
    }

    /// Whatever `work` hands to the blocking pool goes to this lane's.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            let _entered = self.0.enter();
            work.as_mut().poll(context)
        })
        .await
    }
}
