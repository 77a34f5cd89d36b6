use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", keys = ["user_<id>"])]
pub async fn key_and_keys(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", mode = read, permits = 3)]
pub async fn mode_and_permits(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", wait = "forever", on_busy = Ok(()))]
pub async fn never_busy(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", max_hold = 10, min_hold = "1m")]
pub async fn holds_cross(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", cancel_grace = 2)]
pub fn never_cancelled(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
