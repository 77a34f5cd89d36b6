use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", ttl = "10ms")]
pub async fn short(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", ttl = 3_600_000)]
pub async fn long(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", min_hold = "31d")]
pub async fn long_hold(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", max_hold = 0)]
pub async fn no_hold(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", wait = 1e30)]
pub async fn huge(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
