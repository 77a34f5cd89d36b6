use lockmacro_runtime::distributed_lock;

#[distributed_lock(key = "goods_<id>")]
pub async fn buy(id: u64) -> Result<(), Box<dyn std::error::Error>> {
    Ok(())
}

fn spawn(_: impl Send) {}

fn main() {
    spawn(buy(7));
}
