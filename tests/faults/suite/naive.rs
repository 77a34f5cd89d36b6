//! The lock that the checker must reject: no owner check, no renewal, and the time as its fence.

use std::time::{Duration, SystemTime};

use lockmacro_runtime::{LockError, LockErrorKind};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, ExistenceCheck, SetExpiry, SetOptions};

use super::job::Job;
use crate::support::clock::now;

pub async fn call(job: &Job<'_>, mut redis: MultiplexedConnection) -> Result<(), LockError> {
    let options = SetOptions::default()
        .conditional_set(ExistenceCheck::NX)
        .with_expiration(SetExpiry::PX(job.terms.ttl / 1000));
    let (key, deadline) = (job.key(), now() + job.terms.wait);
    while !redis
        .set_options(key, 1, options.clone())
        .await
        .unwrap_or(false)
    {
        if now() > deadline {
            return Err(LockError::new(LockErrorKind::Busy, key, "held"));
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let result = job.body(Some(seconds as i64)).await;
    redis.del::<_, ()>(key).await.unwrap();
    result
}
