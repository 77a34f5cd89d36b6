use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", finish_on_loss)]
pub async fn no_value(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>" ttl = 10)]
pub async fn no_comma(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", mode = "read")]
pub async fn quoted_mode(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", crate = "locks")]
pub async fn quoted_crate(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", finish_on_loss = 1)]
pub async fn number_for_flag(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", on_lock_error = 0)]
pub async fn value_for_handler(id: u64) -> u32 {
    1
}

#[distributed_lock(key = "goods_<id>", lease = 10)]
pub async fn duration_for_lease(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", lease = id)]
pub async fn lease_hides_parameter(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
