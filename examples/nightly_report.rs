//! Minimum hold: every replica's timer fires, a little apart, and the report goes out once.
//!
//! A plain lock would be free again by the time that the second timer fires.

use lockmacro_runtime::{LockError, Locker, distributed_lock};

/// Answers whether this replica was the one to send it.
#[distributed_lock(key = "report_<day>", min_hold = "10m", on_busy = Ok(false))]
fn send_report(day: &str, replica: u32) -> Result<bool, LockError> {
    println!("replica {replica} sends the report for {day}");
    Ok(true)
}

pub fn main() -> Result<(), LockError> {
    // In a service: `Locker::new("redis://…")?.install()?`, once at start-up.
    let locker = Locker::memory();

    let mut sent = 0;
    for replica in 1..=5 {
        sent += u32::from(locker.scope_blocking(|| send_report("monday", replica))?);
    }
    assert_eq!(sent, 1);
    Ok(())
}
