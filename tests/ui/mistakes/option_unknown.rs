use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", max_hodl = 10)]
pub async fn typo(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", retries = 3)]
pub async fn nothing_near(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
