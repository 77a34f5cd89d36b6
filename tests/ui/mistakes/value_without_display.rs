use lockmacro_runtime::{LockError, distributed_lock};

pub struct Order;

#[distributed_lock(key = "goods_<order>")]
pub async fn placeholder(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = order)]
pub async fn expression(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = ["a", "goods_<order>"])]
pub async fn in_a_list(order: Order) -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(keys = orders)]
pub async fn in_a_collection(orders: Vec<Order>) -> Result<(), LockError> {
    Ok(())
}

fn main() {}
