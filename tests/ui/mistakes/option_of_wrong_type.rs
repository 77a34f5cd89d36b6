use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", finish_on_loss = id)]
pub async fn flag(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", locker = id)]
pub async fn locker(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", on_busy = "busy")]
pub async fn on_busy(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", on_lock_error = |_| "failed")]
pub async fn on_lock_error(id: u64) -> u32 {
    1
}

fn main() {}
