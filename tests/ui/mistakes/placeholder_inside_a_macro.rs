use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = format!("goods_<id>"))]
pub async fn formatted(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = concat!("shop:", "goods_<id>"))]
pub async fn joined(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
