use lockmacro_runtime::{LockError, distributed_lock};

#[distributed_lock(key = "goods_<id>")]
pub async fn statement(id: u64) -> Result<(), LockError> {
    let _name: String = id;
    Ok(())
}

#[distributed_lock(key = "goods_<id>")]
pub async fn tail(id: u64) -> Result<(), LockError> {
    id
}

#[distributed_lock(key = "goods_<id>")]
pub fn early_return(id: u64) -> Result<(), LockError> {
    if id == 0 {
        return 0;
    }
    Ok(())
}

#[distributed_lock(key = "goods_<id>")]
pub fn missing_value(id: u64) -> Result<(), LockError> {
    println!("{id}");
}

#[distributed_lock(key = "goods_<id>")]
pub async fn missing_async_value(id: u64) -> Result<(), LockError> {
    println!("{id}");
}

fn main() {}
