//! Clocks, in nanoseconds.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Unlike `Instant`, this can be compared between processes.
pub fn now() -> u64 {
    read(ClockId::Monotonic)
}

/// The CPU time of all of this process's threads.
pub fn cpu() -> u64 {
    read(ClockId::ProcessCPUTime)
}

pub fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
}

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
