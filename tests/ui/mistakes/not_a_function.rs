use lockmacro_runtime::distributed_lock;

#[distributed_lock(key = "shop")]
pub struct Shop;

#[distributed_lock(key = "shop")]
impl Shop {
    pub fn open() {}
}

pub trait Till {
    #[distributed_lock(key = "goods_<id>")]
    fn buy(&self, id: u64);
}

#[async_trait::async_trait]
pub trait AsyncTill {
    #[distributed_lock(key = "goods_<id>")]
    async fn buy(&self, id: u64);
}

fn main() {
    let _still_defined = Shop;
    Shop::open();
}
