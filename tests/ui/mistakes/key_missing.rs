use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock]
pub async fn bare(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(ttl = 10)]
pub async fn only_ttl(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock("goods_<id>")]
pub async fn unnamed(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {
    let _still_callable = bare(7);
}
