use lockmacro_runtime::{LockError, distributed_lock};

pub struct Order {
    pub sku: u64,
}

#[distributed_lock(key = "goods_<order.skus>")]
pub async fn buy(order: Order) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
