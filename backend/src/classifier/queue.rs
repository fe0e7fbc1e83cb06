//! Batches sequences across requests, by a budget of tokens.
//!
//! No timer waits for a batch to fill. Only sequences of one framed length share a batch, so
//! there is no padding between them and none can change another's scores.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use prometheus_client::encoding::EncodeLabelValue;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;

use crate::lanes;

/// Sequences are filled with end tokens to a multiple of this, as in training.
const BUCKET: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, EncodeLabelValue)]
pub enum Network {
    Screen,
    Reader,
    Decider,
}

impl Network {
    /// The start and end tokens.
    fn frame(self) -> (i32, i32) {
        if self == Self::Decider { (50_281, 50_282) } else { (0, 1) }
    }

    /// The logits for each token.
    pub fn outputs(self) -> usize {
        if self == Self::Decider { 6 } else { 1 }
    }
}

pub trait Runtime: Send + Sync + 'static {
    /// The logits for each of `ids`, which holds `rows` sequences of equal length.
    fn run(&self, network: Network, ids: Vec<i32>, rows: usize) -> Result<Vec<f32>>;
}

/// The work done so far, by network.
#[derive(Clone, Default)]
pub struct Work {
    pub batches: Family<[(&'static str, Network); 1], Counter>,
    pub tokens: Family<[(&'static str, Network); 1], Counter>,
    pub cache_hits: Counter,
}

impl Work {
    pub fn tokens_of(&self, network: Network) -> u64 {
        self.tokens.get_or_create(&[("network", network)]).get()
    }
}

struct Sequence {
    network: Network,
    framed: Vec<i32>,
    reply: oneshot::Sender<Result<Vec<f32>>>,
}

#[derive(Clone, Copy)]
pub struct Batching {
    pub tokens: usize,
    /// How many batches of one lane run at a time. Sequences pile up into full batches meanwhile.
    pub at_once: usize,
}

impl Batching {
    /// While one batch runs, the next is copied to the device.
    pub const GPU: Self = Self { tokens: 16_384, at_once: 2 };

    /// A CPU gains little from large batches, and they would delay other callers.
    pub fn cpu(tokens: usize) -> Self {
        Self { tokens, at_once: usize::MAX }
    }
}

#[derive(Default)]
struct Lane {
    /// One line for each caller. They take turns, so a long one can't hold up a short one.
    lines: VecDeque<VecDeque<Sequence>>,
    running: usize,
}

pub struct Queue {
    runtime: Box<dyn Runtime>,
    batching: Batching,
    /// It halves when a batch fails, as for want of memory, and then grows back slowly.
    token_budget: AtomicUsize,
    /// A thread takes only the work of its own pool. See `lanes`.
    lanes: Mutex<HashMap<runtime::Id, Lane>>,
    work: Work,
}

impl Queue {
    pub fn new(runtime: impl Runtime, batching: Batching, work: Work) -> Arc<Self> {
        let (runtime, token_budget) = (Box::new(runtime), batching.tokens.into());
        Arc::new(Self { runtime, batching, token_budget, lanes: Mutex::default(), work })
    }

    /// The logits of each sequence. Dropping the future drops the work that is left.
    pub async fn infer(
        self: &Arc<Self>,
        network: Network,
        sequences: &[&[i32]],
    ) -> Result<Vec<Vec<f32>>> {
        if sequences.is_empty() {
            return Ok(Vec::new());
        }
        let mut line = VecDeque::new();
        let mut answers = Vec::new();
        let ((start, end), outputs) = (network.frame(), network.outputs());
        for ids in sequences {
            let mut framed = [&[start], *ids].concat();
            framed.resize(framed.len().next_multiple_of(BUCKET), end);
            let (reply, answer) = oneshot::channel();
            line.push_back(Sequence { network, framed, reply });
            answers
                .push(async move { Ok(answer.await??[outputs..][..ids.len() * outputs].to_vec()) });
        }
        self.in_lane(|lane| lane.lines.push_back(line));
        self.schedule();
        try_join_all(answers).await
    }

    fn in_lane<T>(&self, act: impl FnOnce(&mut Lane) -> T) -> T {
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        act(lanes.entry(Handle::current().id()).or_default())
    }

    /// The blocking pool has one thread for each core that Toolgate may use.
    fn schedule(self: &Arc<Self>) {
        let queue = Arc::clone(self);
        tokio::task::spawn_blocking(move || {
            lanes::give_way();
            let at_once = queue.batching.at_once;
            let taken = queue.in_lane(|lane| {
                let batch = (lane.running < at_once).then(|| queue.take_batch(&mut lane.lines))?;
                lane.running += 1;
                Some((batch, !lane.lines.is_empty()))
            });
            let Some((batch, has_more)) = taken else { return };
            if has_more {
                queue.schedule();
            }
            queue.run(batch);
            let was_held_up = queue.in_lane(|lane| {
                lane.running -= 1;
                lane.running + 1 == at_once && !lane.lines.is_empty()
            });
            if was_held_up {
                queue.schedule();
            }
        });
    }

    fn take_batch(&self, lines: &mut VecDeque<VecDeque<Sequence>>) -> Vec<Sequence> {
        let token_budget = self.token_budget.load(Ordering::Relaxed);
        let mut batch: Vec<Sequence> = Vec::new();
        // Lines that don't fit this batch keep their place at the front.
        let mut passed_over = Vec::new();
        while let Some(mut line) = lines.pop_front() {
            let Some(next) = line.front().filter(|next| !next.reply.is_closed()) else { continue };
            let shape = |sequence: &Sequence| (sequence.network, sequence.framed.len());
            if batch.first().is_some_and(|first| shape(first) != shape(next)) {
                passed_over.push(line);
                continue;
            }
            let is_last = (batch.len() + 2) * next.framed.len() > token_budget;
            batch.extend(line.pop_front());
            if !line.is_empty() {
                lines.push_back(line);
            }
            if is_last {
                break;
            }
        }
        passed_over.into_iter().rev().for_each(|line| lines.push_front(line));
        batch
    }

    fn run(&self, mut batch: Vec<Sequence>) {
        let Some(first) = batch.first() else { return };
        let (network, length) = (first.network, first.framed.len() * first.network.outputs());
        let ids: Vec<i32> = batch.iter().flat_map(|sequence| &sequence.framed).copied().collect();
        self.work.batches.get_or_create(&[("network", network)]).inc();
        self.work.tokens.get_or_create(&[("network", network)]).inc_by(ids.len() as u64);

        let (tokens, order) = (ids.len(), Ordering::Relaxed);
        let logits = self.runtime.run(network, ids, batch.len());
        if logits.is_err() && batch.len() > 1 {
            // Halves need less memory, and keep one bad sequence from failing the others.
            self.token_budget.fetch_min(tokens / 2, order);
            let second = batch.split_off(batch.len() / 2);
            return [batch, second].into_iter().for_each(|half| self.run(half));
        }
        let grow = |budget| (budget < self.batching.tokens).then_some(budget + 1);
        let _ = self.token_budget.fetch_update(order, order, grow);
        for (row, sequence) in batch.into_iter().enumerate() {
            let _ = sequence.reply.send(match &logits {
                Ok(logits) => Ok(logits[row * length..][..length].to_vec()),
                Err(error) => Err(anyhow!("inference failed: {error:#}")),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::mpsc;

    use futures_util::{FutureExt, join};

    use super::*;

    /// Gives each id back as its logit, and notes each batch's first ids.
    #[derive(Clone, Default)]
    struct Echo(Arc<Mutex<Vec<Vec<i32>>>>);

    impl Runtime for Echo {
        fn run(&self, _: Network, ids: Vec<i32>, rows: usize) -> Result<Vec<f32>> {
            self.0.lock().unwrap().push(ids.chunks(ids.len() / rows).map(|row| row[1]).collect());
            anyhow::ensure!(
                !ids.contains(&-1) && (rows == 1 || !ids.contains(&-2)),
                "out of memory"
            );
            Ok(ids.into_iter().map(|id| id as f32).collect())
        }
    }

    /// The batches that `test` causes. The only thread is busy until `test` sends on its channel.
    fn batches(test: impl AsyncFnOnce(Arc<Queue>, mpsc::Sender<()>)) -> Vec<Vec<i32>> {
        let (echo, (start, started)) = (Echo::default(), mpsc::channel());
        let runtime = lanes::runtime(1).unwrap();
        runtime.spawn_blocking(move || started.recv());
        runtime.block_on(test(
            Queue::new(echo.clone(), Batching { tokens: 3 * BUCKET, at_once: 1 }, Work::default()),
            start,
        ));
        echo.0.lock().unwrap().clone()
    }

    #[test]
    fn callers_share_batches_in_turn_within_the_budget() {
        let batches = batches(async |queue, start| {
            let (long, wide, short, _) = join!(
                queue.infer(Network::Reader, &[&[10], &[11], &[12], &[13]]),
                queue.infer(Network::Reader, &[&[20; BUCKET]]),
                queue.infer(Network::Reader, &[&[30, 31]]),
                async { start.send(()) },
            );
            assert_eq!(long.unwrap(), [[10.0], [11.0], [12.0], [13.0]]);
            assert_eq!(wide.unwrap(), [[20.0; BUCKET]]);
            assert_eq!(short.unwrap(), [[30.0, 31.0]]);
        });
        assert_eq!(batches, [vec![10, 30, 11], vec![20], vec![12, 13]]);
    }

    #[test]
    fn work_is_dropped_when_its_caller_has_gone() {
        let batches = batches(async |queue, start| {
            assert!(queue.infer(Network::Screen, &[&[10], &[11]]).now_or_never().is_none());
            let mut staying = pin!(queue.infer(Network::Screen, &[&[20]]));
            assert!((&mut staying).now_or_never().is_none());
            start.send(()).unwrap();
            staying.await.unwrap();
        });
        assert_eq!(batches, [[20]]);
    }

    #[test]
    fn a_batch_that_runs_out_of_memory_is_run_in_halves_and_later_ones_are_smaller() {
        let batches = batches(async |queue, start| {
            let sequences: [&[i32]; 5] = [&[-2], &[11], &[12], &[13], &[14]];
            let (logits, _) =
                join!(queue.infer(Network::Screen, &sequences), async { start.send(()) });
            assert_eq!(logits.unwrap().concat(), [-2.0, 11.0, 12.0, 13.0, 14.0]);
        });
        assert_eq!(batches, [vec![-2, 11, 12], vec![-2], vec![11, 12], vec![13], vec![14]]);
    }

    #[test]
    fn a_failed_batch_is_an_error_and_the_queue_goes_on() {
        batches(async |queue, start| {
            start.send(()).unwrap();
            let error = queue.infer(Network::Screen, &[&[-1]]).await.unwrap_err();
            assert_eq!(error.to_string(), "inference failed: out of memory");
            assert_eq!(queue.infer(Network::Screen, &[&[7]]).await.unwrap(), [[7.0]]);
        });
    }
}
