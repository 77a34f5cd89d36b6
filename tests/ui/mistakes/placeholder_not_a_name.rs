use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<name.len()>")]
pub async fn call(name: &str) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<>")]
pub async fn empty(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
