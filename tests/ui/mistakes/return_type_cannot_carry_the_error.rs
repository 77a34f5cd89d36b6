use lockmacro_runtime::distributed_lock;

pub struct ShopError;

#[distributed_lock(key = "goods_<id>")]
pub async fn unit(id: u64) {
    println!("{id}");
}

#[distributed_lock(key = "goods_<id>")]
pub fn plain(id: u64) -> u64 {
    id
}

#[distributed_lock(key = "goods_<id>")]
pub async fn foreign(id: u64) -> Result<(), ShopError> {
    Ok(())
}

#[distributed_lock(key = "goods_<id>", on_busy = 0)]
pub async fn only_busy_is_handled(id: u64) -> u64 {
    id
}

fn main() {}
