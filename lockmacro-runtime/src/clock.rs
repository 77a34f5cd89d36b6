//! Time as plain nanoseconds, on a clock that runs through a suspend.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// An instant or a span, in nanoseconds.
pub type Time = u64;

pub const MILLI: Time = 1_000_000;
pub const SECOND: Time = 1_000 * MILLI;
/// About 70 years: later than any real instant, and small enough that sums do not overflow.
pub const NEVER: Time = 1 << 61;

pub fn span(duration: Duration) -> Time {
    duration.as_nanos().min(NEVER.into()) as Time
}

pub fn real_now() -> Time {
    static ORIGIN: LazyLock<boot_time::Instant> = LazyLock::new(boot_time::Instant::now);
    span(ORIGIN.elapsed())
}

/// The clock of `Locker::memory()`. It follows a paused tokio runtime for as long as that lives,
/// and real time otherwise.
#[derive(Default)]
pub struct TestClock(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    /// Under a pause, time moves only through `advance_to`, so that timers fire in order.
    now: Time,
    /// The source's reading when `now` was last taken from it.
    source_was: Time,
    target: Time,
    paused: Option<(Handle, tokio::time::Instant)>,
}

impl Reading {
    fn target(&mut self) -> Time {
        let source = match &self.paused {
            None => real_now(),
            Some((runtime, origin)) => {
                let _context = runtime.enter();
                span(origin.elapsed())
            }
        };
        self.target += source.saturating_sub(self.source_was);
        self.source_was = source;
        self.target
    }
}

impl TestClock {
    pub fn now(&self) -> Time {
        let mut reading = self.0.lock();
        if reading.paused.is_none() {
            reading.now = reading.target();
        }
        reading.now
    }

    /// Where the paused runtime's clock stands, if this clock follows one.
    pub fn paused_target(&self) -> Option<Time> {
        let mut reading = self.0.lock();
        reading.paused.is_some().then(|| reading.target())
    }

    pub fn advance_to(&self, time: Time) {
        let mut reading = self.0.lock();
        reading.now = reading.now.max(time);
        reading.target = reading.target.max(time);
    }

    /// Starts to follow the caller's runtime if that is paused, and returns it.
    pub fn follow_pause(&self) -> Option<Handle> {
        let mut reading = self.0.lock();
        if reading.paused.is_some() || !is_paused() {
            return None;
        }
        let runtime = Handle::try_current().ok()?;
        reading.now = reading.target();
        reading.paused = Some((runtime.clone(), tokio::time::Instant::now()));
        reading.source_was = 0;
        Some(runtime)
    }

    pub fn follow_real_time(&self) {
        let mut reading = self.0.lock();
        reading.paused = None;
        reading.source_was = real_now();
    }

    /// Whether blocking this thread would stop the clock.
    pub fn is_driven_here(&self) -> bool {
        let here = Handle::try_current().map(|runtime| runtime.id()).ok();
        matches!(&self.0.lock().paused, Some((runtime, _)) if Some(runtime.id()) == here)
    }
}

/// tokio has no way to ask, but a paused clock stands still while the real one moves.
fn is_paused() -> bool {
    let before = tokio::time::Instant::now();
    let real = std::time::Instant::now();
    while real.elapsed().is_zero() {}
    tokio::time::Instant::now() == before
}
