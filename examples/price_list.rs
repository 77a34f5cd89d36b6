//! Readers and writers: quotes run side by side, and none sees half a price list.

use std::io;

use demo::Db;
use lockmacro_runtime::{Locker, distributed_lock};

#[distributed_lock(key = "prices_<shop>", mode = read, wait = 10)]
async fn quote(db: &Db, shop: &str) -> io::Result<i64> {
    Ok(db.sum("tea").await? + db.sum("cake").await?)
}

#[distributed_lock(key = "prices_<shop>", mode = write, wait = 10)]
async fn raise_prices(db: &Db, shop: &str, by: i64) -> io::Result<()> {
    db.insert("tea", by).await?;
    db.insert("cake", by).await
}

#[tokio::main]
pub async fn main() -> io::Result<()> {
    let db = Db::temporary()?;
    db.insert("tea", 3).await?;
    db.insert("cake", 4).await?;

    let morning = async {
        tokio::try_join!(
            quote(&db, "corner"),
            quote(&db, "corner"),
            raise_prices(&db, "corner", 1),
            quote(&db, "corner"),
        )
    };
    // In a service: `Locker::new("redis://…")?.install()?`, once at start-up.
    let (first, second, (), third) = Locker::memory().scope(morning).await?;

    println!("tea and cake cost {first}, {second}, then {third}");
    assert_eq!([first, second, third], [7, 7, 9], "never 8");
    Ok(())
}
