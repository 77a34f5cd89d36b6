//! Readings that can be compared between processes.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Microseconds on the machine's monotonic clock.
pub type Micros = u64;

pub fn now() -> Micros {
    micros(clock_gettime(ClockId::Monotonic).try_into().unwrap())
}

pub const fn micros(duration: Duration) -> Micros {
    duration.as_micros() as Micros
}

/// When the latest poll of a locked call began.
///
/// A thread can stall between the library's check of the lease and the body's next instruction, so
/// a reading taken in the body may lie past the lease. This one precedes the check: if the body is
/// then polled, its lease had not ended at this time.
#[derive(Default)]
pub struct PollTime(AtomicU64);

impl PollTime {
    pub async fn track<T>(&self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        poll_fn(|context| {
            self.0.store(now(), SeqCst);
            call.as_mut().poll(context)
        })
        .await
    }

    pub fn get(&self) -> Micros {
        self.0.load(SeqCst)
    }
}
