//! The threads that do heavy work. Large results get threads of their own, which give way to small
//! results.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// Enough for a small result to interrupt a batch. With more, other programs could starve them.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 3;
/// A bulk thread waits at most this many times as long as it has just worked, and so keeps its deadline.
const PATIENCE: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_millis(250);

static SMALL_IN_WORK: Mutex<usize> = Mutex::new(0);
static NO_SMALL_IN_WORK: Condvar = Condvar::new();

thread_local! {
    /// On a bulk thread: when it last went on with its work.
    static RESUMED: Cell<Option<Instant>> = const { Cell::new(None) };
}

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

fn small_in_work() -> MutexGuard<'static, usize> {
    SMALL_IN_WORK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While one exists, bulk threads pause between batches.
pub struct RightOfWay(());

impl RightOfWay {
    pub fn claim() -> Self {
        *small_in_work() += 1;
        Self(())
    }
}

impl Drop for RightOfWay {
    fn drop(&mut self) {
        let mut count = small_in_work();
        *count -= 1;
        if *count == 0 {
            NO_SMALL_IN_WORK.notify_all();
        }
    }
}

/// Does nothing unless this is a bulk thread.
pub fn give_way() {
    let Some(resumed) = RESUMED.get() else { return };
    let longest = LONGEST_WAIT.min(PATIENCE * resumed.elapsed());
    drop(NO_SMALL_IN_WORK.wait_timeout_while(small_in_work(), longest, |count| *count > 0));
    RESUMED.set(Some(Instant::now()));
}

pub struct BulkLane(Handle);

impl BulkLane {
    pub fn new(threads: usize) -> io::Result<Self> {
        let lower_priority = || {
            RESUMED.set(Some(Instant::now()));
            // Only on Linux does a thread have a priority of its own.
            #[cfg(target_os = "linux")]
            let _ = rustix::process::nice(NICENESS);
        };
        let runtime = builder(threads).worker_threads(1).on_thread_start(lower_priority).build()?;
        let handle = runtime.handle().clone();
        bulk_runtimes().push(runtime);
        Ok(Self(handle))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        self.0.spawn_blocking(work)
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
