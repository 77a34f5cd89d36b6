//! A memory store for each test's thread, and ways to see its locks from outside.

use std::future::Future;
use std::thread;

use lockmacro_runtime::{LockError, LockErrorKind, Locker};

pub type Outcome<T = ()> = Result<T, LockError>;

pub fn locker() -> &'static Locker {
    thread_local!(static LOCKER: &'static Locker = Box::leak(Box::new(Locker::memory())));
    LOCKER.with(|locker| *locker)
}

pub fn run<T>(test: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(locker().scope(test))
}

/// Asks from another thread, because the holder's own would re-enter.
pub fn is_locked(key: &str) -> bool {
    let lock = locker().lock(key);
    match thread::spawn(|| lock.run_blocking(|_| ())).join().unwrap() {
        Ok(()) => false,
        Err(error) if error.kind() == LockErrorKind::Busy => true,
        Err(error) => panic!("{error}"),
    }
}
