//! A user's program, which tests/packages builds outside the checkout. Five buyers compete for
//! the stock in the file `stock`, and each order prints the stock that it saw.

use std::time::Duration;
use std::{fs, io};

use lockmacro_runtime::distributed_lock;

#[distributed_lock(key = "goods_<id>", ttl = 10, wait = 60)]
async fn buy(id: u64) -> io::Result<()> {
    let stock = fs::read_to_string("stock")?;
    let stock: u32 = stock.trim().parse().map_err(io::Error::other)?;
    if stock > 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
        fs::write("stock", (stock - 1).to_string())?;
        println!("{stock}");
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    tokio::try_join!(buy(7), buy(7), buy(7), buy(7), buy(7))?;
    Ok(())
}
