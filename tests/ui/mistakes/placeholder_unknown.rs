use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<good_id>")]
pub async fn typo(user: u64, goods_id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<ordr.0>")]
pub async fn with_field(order: (u64, u64)) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<sku>")]
pub async fn nothing_near(user: u64, (id, _): (u64, u64)) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>")]
pub async fn no_parameters() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "goods_<self.id>")]
pub async fn no_receiver(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
