use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = ["a_<id>", "b_<id>"])]
pub async fn list_for_key(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = "goods_<id>")]
pub async fn one_for_keys(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = [])]
pub async fn no_keys(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
