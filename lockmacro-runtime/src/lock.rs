use std::fmt::Display;

use futures_util::TryFutureExt;

use crate::call::{Call, Reentry, block_on};
use crate::clock::{MILLI, NEVER, SECOND, Time, span};
use crate::key::{Keys, render, render_all};
use crate::run::Entered;
use crate::store::Via;
use crate::table::{Request, Terms};
use crate::{
    BlockingGuard, Guard, IntoDuration, Lease, LockError, LockErrorKind, Locker, Mode, scope,
};

const THIRTY_DAYS: Time = 30 * 24 * 3600 * SECOND;

/// The keys and options of a lock: all that the attribute offers, for code that is not a function.
///
/// ```
/// # use lockmacro_runtime::{LockError, Locker};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// # let (locker, id) = (Locker::memory(), 7);
/// let lock = locker.lock(format_args!("goods_{id}")).ttl(10).wait(5);
/// let fence = lock.run(|lease| async move { lease.fence() }).await?;
/// # assert!(fence > 0);
/// # Ok(())
/// # }
/// ```
///
/// A wrong key or option is reported as `Invalid` when the lock is run or acquired.
///
/// # Cancellation
/// A future dropped while it acquires, queues or releases frees the key at once. One dropped
/// inside its body frees it after [`cancel_grace`](Self::cancel_grace).
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is run or acquired"]
pub struct Lock(pub(crate) Box<Options>);

/// Boxed, like a `Call`, so that a locked function's future stays small and cheap to move.
#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub request: Request,
    pub cancel_grace: Time,
    pub finishes_on_loss: bool,
    pub label: &'static str,
    locker: Option<Locker>,
    mistake: Option<&'static str>,
}

impl Lock {
    /// The lock on one key, of at most 4 KiB.
    pub fn new(key: impl Display) -> Lock {
        Lock::of(render(&key).map(|key| Keys::from_buf([key])))
    }

    /// The lock on all of these keys, at most 1,000. No order of keys deadlocks, and repeats count once.
    pub fn all(keys: impl IntoIterator<Item = impl Display>) -> Lock {
        Lock::of(render_all(keys))
    }

    fn of(keys: Result<Keys, &'static str>) -> Lock {
        let terms = Terms {
            mode: Mode::Write,
            ttl: 30 * SECOND,
            max_hold: NEVER,
            min_hold: 0,
        };
        Lock(Box::new(Options {
            mistake: keys.as_ref().err().copied(),
            request: Request {
                keys: keys.unwrap_or_default(),
                terms,
                wait: 0,
                is_fenced: false,
            },
            cancel_grace: SECOND,
            finishes_on_loss: false,
            label: "unlabelled",
            locker: None,
        }))
    }

    fn time(
        &mut self,
        value: impl IntoDuration,
        least: Time,
        most: Time,
        rule: &'static str,
    ) -> Time {
        let time = value
            .into_duration()
            .map(span)
            .filter(|time| (least..=most).contains(time));
        if time.is_none() {
            self.0.mistake.get_or_insert(rule);
        }
        time.unwrap_or(least)
    }

    /// How long a crashed holder keeps others out, from 50 ms to 30 days. The default is 30 s.
    /// The lease is renewed while the body runs.
    pub fn ttl(mut self, ttl: impl IntoDuration) -> Lock {
        self.0.request.terms.ttl = self.time(
            ttl,
            50 * MILLI,
            THIRTY_DAYS,
            "`ttl` must be from 50 ms to 30 days",
        );
        self
    }

    /// How long to queue for a held lock. The default, zero, answers `Busy` at once.
    pub fn wait(mut self, wait: impl IntoDuration) -> Lock {
        self.0.request.wait = self.time(wait, 0, NEVER, "`wait` must not be negative");
        self
    }

    /// Queues for as long as it takes, through outages too.
    pub fn wait_forever(mut self) -> Lock {
        self.0.request.wait = NEVER;
        self
    }

    /// Ends the lease this long after the body starts, so that a hung body cannot hold it for good.
    pub fn max_hold(mut self, max_hold: impl IntoDuration) -> Lock {
        self.0.request.terms.max_hold =
            self.time(max_hold, 1, NEVER, "`max_hold` must be more than zero");
        self
    }

    /// Keeps the key locked this long after the body starts, whatever happens, though the call
    /// returns when the body does. At most 30 days.
    pub fn min_hold(mut self, min_hold: impl IntoDuration) -> Lock {
        self.0.request.terms.min_hold = self.time(
            min_hold,
            0,
            THIRTY_DAYS,
            "`min_hold` must be from 0 to 30 days",
        );
        self
    }

    /// How long the key stays locked after a running body is dropped, so that a write it had begun
    /// can land. The default is 1 s.
    pub fn cancel_grace(mut self, grace: impl IntoDuration) -> Lock {
        self.0.cancel_grace = self.time(
            grace,
            0,
            THIRTY_DAYS,
            "`cancel_grace` must be from 0 to 30 days",
        );
        self
    }

    /// Who may hold the key at the same time. The default is [`Mode::Write`].
    pub fn mode(mut self, mode: Mode) -> Lock {
        if mode == Mode::Permits(0) {
            self.0
                .mistake
                .get_or_insert("`permits` must be from 1 to 4294967295");
        }
        self.0.request.terms.mode = if mode.limit() == 1 { Mode::Write } else { mode };
        self
    }

    /// Lets at most this many hold the key.
    pub fn permits(self, permits: impl TryInto<u32>) -> Lock {
        self.mode(Mode::Permits(permits.try_into().unwrap_or(0)))
    }

    /// Lets the body finish, and returns its value, even if the lease is lost. The loss is logged.
    pub fn finish_on_loss(mut self, finish: bool) -> Lock {
        self.0.finishes_on_loss = finish;
        self
    }

    /// Uses this locker, not the current one.
    pub fn locker(mut self, locker: &Locker) -> Lock {
        self.0.locker = Some(locker.clone());
        self
    }

    /// Names the lock in metrics. The attribute uses the key's template.
    pub fn label(mut self, label: &'static str) -> Lock {
        self.0.label = label;
        self
    }

    /// Runs `body` under the lock. A lost lease drops it.
    ///
    /// # Errors
    /// `Busy`, `Unavailable` or `Invalid` if the body did not start, and `Lost` if the lease ended under it.
    pub async fn run<F: Future>(
        self,
        body: impl FnOnce(Lease) -> F,
    ) -> Result<F::Output, LockError> {
        let entered = self.fenced().enter().await?;
        let lease = entered.lease();
        entered.run(async move { body(lease).await }).await
    }

    /// Runs `body` under the lock, blocking the thread. It needs no runtime, and works inside one.
    ///
    /// # Errors
    /// As [`run`](Self::run). The body is not stopped by a loss, but can ask [`Lease::is_held`].
    pub fn run_blocking<T>(self, body: impl FnOnce(Lease) -> T) -> Result<T, LockError> {
        let entered = self.fenced().enter_blocking()?;
        let lease = entered.lease();
        entered.run_blocking(|| body(lease))
    }

    /// Acquires the lock, to hold by hand. A guard takes no part in re-entry.
    ///
    /// # Errors
    /// `Busy`, `Unavailable` or `Invalid`.
    pub async fn acquire(self) -> Result<Guard, LockError> {
        Call::acquire(self.fenced(), Reentry::Never, Via::Runtime)
            .await
            .map(Guard)
    }

    /// Acquires the lock, to hold by hand, blocking the thread.
    ///
    /// # Errors
    /// `Busy`, `Unavailable` or `Invalid`.
    pub fn acquire_blocking(self) -> Result<BlockingGuard, LockError> {
        block_on(Call::acquire(self.fenced(), Reentry::Never, Via::Thread)).map(BlockingGuard)
    }

    /// For a body that is given its [`Lease`].
    #[doc(hidden)]
    pub fn fenced(mut self) -> Lock {
        self.0.request.is_fenced = true;
        self
    }

    #[doc(hidden)]
    pub fn enter(self) -> impl Future<Output = Result<Entered, LockError>> {
        Call::acquire(self, Reentry::Allowed, Via::Runtime).map_ok(Entered)
    }

    #[doc(hidden)]
    pub fn enter_blocking(self) -> Result<Entered, LockError> {
        block_on(Call::acquire(self, Reentry::Allowed, Via::Thread)).map(Entered)
    }

    /// The locker to use, if the keys and options are right.
    pub(crate) fn checked_locker(&self) -> Result<Locker, LockError> {
        let key = || self.0.request.keys.first().cloned().unwrap_or_default();
        match (self.0.mistake, &self.0.locker) {
            (Some(mistake), _) => Err(LockError::on(LockErrorKind::Invalid, key(), mistake)),
            (None, Some(locker)) => Ok(locker.clone()),
            (None, None) => scope::current_locker().map_err(|error| error.about(key())),
        }
    }
}
