use lockmacro_runtime::distributed_lock;

#[distributed_lock(key = "user_<name>", on_lock_error = |_| name)]
pub async fn buy(name: String) -> String {
    name
}

fn main() {}
