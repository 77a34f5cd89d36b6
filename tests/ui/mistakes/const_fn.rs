use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>")]
pub const fn buy(id: u64) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
