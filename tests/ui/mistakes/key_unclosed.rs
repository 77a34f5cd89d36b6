use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id")]
pub async fn unclosed(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_id>")]
pub async fn unopened(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
