use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", tll = 10, lease = lease)]
pub async fn buy(id: u64) -> Result<i64, LockError> {
    Ok(lease.fence())
}

fn main() {}
