use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", ttl = 10, ttl = 20)]
pub async fn buy(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
