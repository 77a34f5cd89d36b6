use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>", lease = lease)]
pub async fn buy(id: u64) -> Result<(), LockError> {
    let _fence = lease.fence().;
    Ok(())
}

fn main() {}
