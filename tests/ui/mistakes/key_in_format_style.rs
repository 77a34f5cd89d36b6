use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_{id}")]
pub async fn named(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_{}")]
pub async fn positional(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_{id:03}")]
pub async fn with_width(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["{shop}_<id>", "goods_{id}"])]
pub async fn in_a_list(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
