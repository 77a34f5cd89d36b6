use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "")]
pub async fn empty(id: u64) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = " ")]
pub async fn blank(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
