//! Permits: a tenant runs at most two exports at a time, however many replicas serve it.

use std::time::Duration;

use lockmacro_runtime::{LockError, Locker, distributed_lock};

#[distributed_lock(key = "exports_<tenant>", permits = 2, on_busy = Ok(429))]
async fn export(tenant: &str) -> Result<u16, LockError> {
    tokio::time::sleep(Duration::from_millis(500)).await; // The heavy query.
    Ok(200)
}

#[tokio::main]
pub async fn main() -> Result<(), LockError> {
    let requests = async { tokio::try_join!(export("a"), export("a"), export("a"), export("b")) };
    // In a service: `Locker::new("redis://…")?.install()?`, once at start-up.
    let statuses = Locker::memory().scope(requests).await?;

    println!("three exports for one tenant and one for another: {statuses:?}");
    assert_eq!(statuses, (200, 200, 429, 200));
    Ok(())
}
