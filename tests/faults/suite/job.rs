//! One call: its random terms, its body, and the locked function of each kind.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use lockmacro_runtime::{Lease, LockError, LockErrorKind, distributed_lock};
use redis::aio::MultiplexedConnection;

use super::history::{Event, Journal, Kind, Outcome, Terms};
use super::ledger;
use crate::support::clock::{Micros, PollTime, micros, now};
use crate::support::millis;

/// Every kind that an async caller draws, as often as it is listed.
pub const ASYNC_KINDS: [Kind; 12] = [
    Kind::Plain,
    Kind::Plain,
    Kind::Plain,
    Kind::Plain,
    Kind::Fenced,
    Kind::SeveralKeys,
    Kind::Read,
    Kind::Read,
    Kind::Permits(2),
    Kind::Permits(3),
    Kind::MinHold,
    Kind::MaxHold,
];

const STEP: Duration = millis(5);

/// What the jobs of one worker share.
pub struct Desk {
    pub journal: Journal,
    pub ledger: MultiplexedConnection,
    pub timeout: Duration,
    pub calls: AtomicU64,
}

pub struct Job<'a> {
    pub terms: Terms,
    id: u64,
    work: Micros,
    grace: Duration,
    /// When the caller drops the future.
    patience: Option<Duration>,
    polled: PollTime,
    desk: &'a Desk,
}

impl<'a> Job<'a> {
    pub fn begin(desk: &'a Desk, kind: Kind, rng: &mut Rng) -> Self {
        let ttl = rng.choice([300_000, 900_000]).unwrap();
        let terms = Terms {
            kind,
            keys: draw_keys(kind, rng),
            ttl,
            wait: rng.choice([0, 0, 20_000, 20_000, 400_000]).unwrap(),
            min_hold: if kind == Kind::MinHold { 20_000 } else { 0 },
            timeout: micros(desk.timeout),
        };
        let id = desk.calls.fetch_add(1, SeqCst);
        desk.journal.record(id, now(), Event::Begin(terms.clone()));
        Self {
            terms,
            id,
            // Few bodies outlast their `ttl`, but at any moment some such body is likely running.
            work: match rng.u32(..400) {
                0 => rng.u64(..2 * ttl),
                1..100 => rng.u64(..5_000),
                _ => 0,
            },
            grace: millis(rng.choice([0, 10]).unwrap()),
            patience: (rng.u32(..20) == 0).then(|| millis(rng.u64(..6))),
            polled: PollTime::default(),
            desk,
        }
    }

    /// Runs `call`, which leads to [`Job::body`], and records its answer.
    pub async fn attend(&self, call: impl Future<Output = Result<(), LockError>>) {
        let call = self.polled.track(call);
        self.answer(match self.patience {
            Some(patience) => tokio::time::timeout(patience, call).await.ok(),
            None => Some(call.await),
        });
    }

    pub async fn call(&self) -> Result<(), LockError> {
        match self.terms.kind {
            Kind::Plain => self.plain().await,
            Kind::Fenced => self.fenced().await,
            Kind::SeveralKeys => self.several_keys().await,
            Kind::Read => self.read().await,
            Kind::Permits(permits) => self.with_permit(permits).await,
            Kind::MinHold => self.min_hold().await,
            Kind::MaxHold => self.max_hold().await,
            Kind::Blocking => unreachable!("only threads make blocking calls"),
        }
    }

    pub fn call_blocking(&self) {
        self.answer(Some(self.blocking()));
    }

    #[distributed_lock(key = self.key(), ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace)]
    async fn plain(&self) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(
        keys = &self.terms.keys, ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace,
        lease = lease
    )]
    async fn fenced(&self) -> Result<(), LockError> {
        self.body(Some(lease.fence())).await
    }

    #[distributed_lock(
        keys = &self.terms.keys, ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace
    )]
    async fn several_keys(&self) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(
        keys = &self.terms.keys, ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace,
        mode = read
    )]
    async fn read(&self) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(
        key = self.key(), ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace,
        permits = permits
    )]
    async fn with_permit(&self, permits: u32) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(
        key = self.key(), ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace,
        min_hold = Duration::from_micros(self.terms.min_hold)
    )]
    async fn min_hold(&self) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(
        key = self.key(), ttl = self.ttl(), wait = self.wait(), cancel_grace = self.grace,
        max_hold = self.ttl()
    )]
    async fn max_hold(&self) -> Result<(), LockError> {
        self.body(None).await
    }

    #[distributed_lock(key = self.key(), ttl = self.ttl(), wait = self.wait(), lease = lease)]
    fn blocking(&self) -> Result<(), LockError> {
        self.blocking_body(&lease);
        Ok(())
    }

    pub async fn body(&self, fence: Option<i64>) -> Result<(), LockError> {
        let end = self.enter(fence);
        let mut work = pin!(async {
            if let Some(fence) = fence {
                ledger::increment(self.desk.ledger.clone(), self.key(), fence).await;
            }
            tokio::task::yield_now().await;
            while let Some(step) = step_towards(end) {
                tokio::time::sleep(step).await;
            }
        });
        let mut is_first_poll = true;
        poll_fn(|context| {
            if !std::mem::take(&mut is_first_poll) {
                self.record(self.polled.get(), Event::Step);
            }
            work.as_mut().poll(context)
        })
        .await;
        self.record(now(), Event::Exit);
        Ok(())
    }

    fn blocking_body(&self, lease: &Lease) {
        let end = self.enter(Some(lease.fence()));
        while let (time, true) = (now(), lease.is_held()) {
            self.record(time, Event::Step);
            let Some(step) = step_towards(end) else { break };
            std::thread::sleep(step);
        }
        self.record(now(), Event::Exit);
    }

    /// Returns when the work should end.
    fn enter(&self, fence: Option<i64>) -> Micros {
        let time = now();
        self.record(time, Event::Enter(fence));
        time + self.work
    }

    fn answer(&self, result: Option<Result<(), LockError>>) {
        let outcome = match result.map(|result| result.map_err(|error| error.kind())) {
            None => Outcome::Dropped,
            Some(Ok(())) => Outcome::Done,
            Some(Err(LockErrorKind::Busy)) => Outcome::Busy,
            Some(Err(LockErrorKind::Unavailable)) => Outcome::Unavailable,
            Some(Err(LockErrorKind::Lost)) => Outcome::Lost,
            Some(Err(_)) => Outcome::Invalid,
        };
        self.record(now(), Event::Answer(outcome));
    }

    fn record(&self, time: Micros, event: Event) {
        self.desk.journal.record(self.id, time, event);
    }

    pub fn key(&self) -> &str {
        &self.terms.keys[0]
    }

    fn ttl(&self) -> Duration {
        Duration::from_micros(self.terms.ttl)
    }

    fn wait(&self) -> Duration {
        Duration::from_micros(self.terms.wait)
    }
}

fn step_towards(end: Micros) -> Option<Duration> {
    Some(Duration::from_micros(end.checked_sub(now())?).min(STEP))
}

/// The keys that calls choose from. The lower a number, the more often it is chosen.
pub fn key_name(number: u32) -> String {
    format!("key{number}")
}

/// Crowds shared holders on the first two keys, so that they meet each other and some writers.
fn draw_keys(kind: Kind, rng: &mut Rng) -> Vec<String> {
    let count = match kind {
        Kind::SeveralKeys => 3,
        Kind::Fenced | Kind::Read => rng.usize(1..=2),
        _ => 1,
    };
    let mut draw = || match (kind, rng.u32(..10)) {
        (Kind::Read, 0..7) => 0,
        (Kind::Permits(_), 0..9) => 1,
        (_, 0) => rng.u32(..2),
        (_, 1..5) => rng.u32(2..6),
        _ => rng.u32(6..40),
    };
    let mut keys = Vec::new();
    while keys.len() < count {
        let key = key_name(draw());
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}
