use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "cart_<user><id>")]
pub async fn buy(user: u64, id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
