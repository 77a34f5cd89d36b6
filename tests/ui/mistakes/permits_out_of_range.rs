use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", permits = 0)]
pub async fn zero(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", permits = -1)]
pub async fn negative(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", permits = 1.5)]
pub async fn fraction(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
