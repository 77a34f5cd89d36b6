use std::fmt::{self, Display};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::LockErrorKind::{Busy, Invalid, Unavailable};
use crate::call::block_on;
use crate::clock::span;
use crate::engine::{Engine, Target};
use crate::settings::Settings;
use crate::store::{Failure, Key, Op, Outcome, Store, Token, Verb, Via};
use crate::{Builder, IntoDuration, Lock, LockError, LockStatus, keeper, key, observe, scope};

/// The store that holds the locks, and this process's connections to it. Clones are cheap and
/// share everything.
///
/// A locked call uses its own `locker =`; else the one from [`scope`](Self::scope); else the one
/// from [`install`](Self::install); else `LOCKMACRO_URL`. With none of these it answers `Invalid`.
#[derive(Clone)]
pub struct Locker(pub(crate) Arc<Engine>);

impl Locker {
    /// A locker for a URL such as `redis://:password@host:6379/0`. It connects on first use.
    ///
    /// # Errors
    /// `Invalid`, with the cause, if the URL is wrong.
    pub fn new(url: impl AsRef<str>) -> Result<Locker, LockError> {
        Locker::builder(url).build()
    }

    /// Starts from a URL, for settings that are given in code.
    pub fn builder(url: impl AsRef<str>) -> Builder {
        Builder::new(url.as_ref())
    }

    /// A locker for tests, with a store of its own in memory. It follows tokio's paused clock.
    ///
    /// Hold a key to bring about `Busy`, call [`force_release`](Self::force_release) for `Lost`,
    /// and [`simulate_outage`](Self::simulate_outage) for `Unavailable`.
    pub fn memory() -> Locker {
        Locker(Engine::new(Settings::default(), Target::PrivateMemory))
    }

    /// Makes this the locker of the whole process.
    ///
    /// # Errors
    /// `Invalid` if another one is installed already.
    pub fn install(&self) -> Result<(), LockError> {
        match Arc::ptr_eq(&scope::INSTALLED.get_or_init(|| self.clone()).0, &self.0) {
            true => Ok(()),
            false => Err(LockError::bad_setting(
                "another locker is already installed; use `scope` or `locker =` for a second one",
            )),
        }
    }

    /// Makes this the locker inside `future`, but not in tasks that it spawns.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        scope::SCOPED.scope(self.clone(), future)
    }

    /// Makes this the locker inside `body`, on this thread.
    pub fn scope_blocking<T>(&self, body: impl FnOnce() -> T) -> T {
        scope::SCOPED.sync_scope(self.clone(), body)
    }

    /// [`Lock::new`], on this locker.
    pub fn lock(&self, key: impl Display) -> Lock {
        Lock::new(key).locker(self)
    }

    /// [`Lock::all`], on this locker.
    pub fn lock_all(&self, keys: impl IntoIterator<Item = impl Display>) -> Lock {
        Lock::all(keys).locker(self)
    }

    /// Takes and releases a lock of its own, for start-up and readiness checks.
    ///
    /// # Errors
    /// What a locked call would answer now: `Unavailable` or `Invalid`.
    pub async fn check(&self) -> Result<(), LockError> {
        let key = probe_key();
        self.inspect(&key).await?;
        self.probe(&key).run(|_| async {}).await
    }

    /// [`check`](Self::check), blocking the thread.
    ///
    /// # Errors
    /// The same.
    pub fn check_blocking(&self) -> Result<(), LockError> {
        let key = probe_key();
        self.inspect_blocking(&key)?;
        self.probe(&key).run_blocking(drop)
    }

    /// Is inspected first, because a release that the server refuses is only logged.
    fn probe(&self, key: &str) -> Lock {
        self.lock(key).label("lockmacro_check").cancel_grace(0)
    }

    /// Refuses new calls, fails those that wait, and returns once the holders have finished and
    /// released. A holder's body may still take locks meanwhile.
    ///
    /// # Errors
    /// `Busy` if some lock is not released within `timeout`. Its body goes on, and stays renewed.
    pub async fn shutdown(&self, timeout: impl IntoDuration) -> Result<(), LockError> {
        let (patience, (drained, is_released)) =
            (timeout.into_duration().map_or(0, span), oneshot::channel());
        self.0
            .call(Via::Keeper, None, |table, _| table.close(patience, drained));
        match is_released.await {
            Ok(true) => Ok(()),
            _ => Err(LockError::new(
                Busy,
                "",
                "some locks were not released before the shutdown's timeout",
            )),
        }
    }

    /// [`shutdown`](Self::shutdown), blocking the thread.
    ///
    /// # Errors
    /// The same.
    pub fn shutdown_blocking(&self, timeout: impl IntoDuration) -> Result<(), LockError> {
        block_on(self.shutdown(timeout))
    }

    /// Who holds a key, and who waits for it.
    ///
    /// # Errors
    /// `Unavailable` or `Invalid`.
    pub fn inspect<K: Display>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<LockStatus, LockError>> + use<K> {
        let outcome = self.operate(&key, Verb::Inspect);
        async move {
            match outcome.await? {
                Outcome::Status(status) => Ok(*status),
                _ => Ok(LockStatus::default()),
            }
        }
    }

    /// [`inspect`](Self::inspect), blocking the thread.
    ///
    /// # Errors
    /// The same.
    pub fn inspect_blocking(&self, key: impl Display) -> Result<LockStatus, LockError> {
        block_on(self.inspect(key))
    }

    /// Takes a key from its holders, who learn that as `Lost`, and returns whether it had any.
    /// The next in line may start before they have stopped.
    ///
    /// # Errors
    /// `Unavailable`, when it may or may not have happened, or `Invalid`.
    pub fn force_release<K: Display>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<bool, LockError>> + use<K> {
        let outcome = self.operate(&key, Verb::Force);
        async move { Ok(matches!(outcome.await?, Outcome::Done)) }
    }

    /// [`force_release`](Self::force_release), blocking the thread.
    ///
    /// # Errors
    /// The same.
    pub fn force_release_blocking(&self, key: impl Display) -> Result<bool, LockError> {
        block_on(self.force_release(key))
    }

    fn operate(
        &self,
        key: &dyn Display,
        verb: Verb,
    ) -> impl Future<Output = Result<Outcome, LockError>> + use<> {
        let (engine, key) = (self.0.clone(), key::render(key));
        async move {
            let key = key.map_err(|mistake| LockError::new(Invalid, "", mistake))?;
            engine.callers_now();
            let outcome = match engine.store {
                // Awaiting another thread would let a paused clock run ahead.
                Store::Memory(_) => send(&engine, &key, verb).await,
                Store::Redis(_) => {
                    let task =
                        keeper::runtime().spawn(send_until_answered(engine, key.clone(), verb));
                    task.await
                        .unwrap_or_else(|error| Err(Failure::passing(error.to_string())))
                }
            };
            outcome.map_err(|failure| failure.about(key))
        }
    }

    /// Makes a memory store refuse this locker's requests, or answer them again.
    ///
    /// # Panics
    /// If the store is not in memory.
    pub fn simulate_outage(&self, is_out: bool) {
        let Store::Memory(memory) = &self.0.store else {
            panic!("`simulate_outage` needs a memory store, such as `Locker::memory()`");
        };
        self.0.callers_now();
        match (memory.set_outage(is_out), is_out) {
            (false, _) => {}
            (true, true) => observe::outage(&"memory", "simulated"),
            (true, false) => {
                observe::recovery(&"memory");
                self.0.recheck();
            }
        }
    }

    /// How many calls and keys this locker keeps track of.
    #[doc(hidden)]
    pub fn table_size(&self) -> usize {
        self.0.call(Via::Keeper, None, |table, _| table.size())
    }
}

fn probe_key() -> String {
    format!("lockmacro_check_{:016x}", RandomState::new().hash_one(()))
}

async fn send(engine: &Arc<Engine>, key: &Key, verb: Verb) -> Result<Outcome, Failure> {
    let (mut op, (reply_to, reply)) = (
        Op::new(key.clone(), 0, Token::NOBODY, verb),
        oneshot::channel(),
    );
    op.reply_to = Some(reply_to);
    engine.submit(vec![op], Via::Keeper);
    match reply.await {
        Ok(Outcome::Failed(failure)) => Err(failure),
        Ok(outcome) => Ok(outcome),
        Err(_) => Err(Failure::refusal(Unavailable, "the request was dropped")),
    }
}

async fn send_until_answered(
    engine: Arc<Engine>,
    key: Key,
    verb: Verb,
) -> Result<Outcome, Failure> {
    let mut last = Failure::passing("the store did not answer in time");
    let attempts = async {
        loop {
            match send(&engine, &key, verb).await {
                // A second force could evict the next holder.
                Err(failure) if failure.may_have_run && matches!(verb, Verb::Force) => {
                    return Err(failure);
                }
                Err(failure) if !failure.is_final => last = failure,
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let result =
        tokio::time::timeout(Duration::from_nanos(engine.settings.timeout), attempts).await;
    result.unwrap_or(Err(last))
}

impl fmt::Debug for Locker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Settings { prefix, suffix, .. } = &*self.0.settings;
        let store = match self.0.store {
            Store::Memory(_) => "memory",
            Store::Redis(_) => "redis",
        };
        let mut fields = f.debug_struct("Locker");
        fields
            .field("store", &store)
            .field("prefix", prefix)
            .field("suffix", suffix);
        fields.finish_non_exhaustive()
    }
}
