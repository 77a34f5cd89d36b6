//! Several keys: a transfer locks both accounts, and opposite transfers do not deadlock.

use std::io;

use demo::Db;
use lockmacro_runtime::{Locker, distributed_lock};

#[distributed_lock(keys = ["account_<from>", "account_<to>"], wait = 10)]
async fn transfer(db: &Db, from: &str, to: &str, amount: i64) -> io::Result<bool> {
    if db.sum(from).await? < amount {
        return Ok(false);
    }
    db.insert(from, -amount).await?;
    db.insert(to, amount).await?;
    Ok(true)
}

#[tokio::main]
pub async fn main() -> io::Result<()> {
    let db = Db::temporary()?;
    db.insert("checking", 100).await?;
    db.insert("savings", 10).await?;

    let transfers = async {
        tokio::try_join!(
            transfer(&db, "checking", "savings", 80),
            transfer(&db, "savings", "checking", 10),
            transfer(&db, "checking", "savings", 80),
        )
    };
    // In a service: `Locker::new("redis://…")?.install()?`, once at start-up.
    let accepted = Locker::memory().scope(transfers).await?;

    let balances = (db.sum("checking").await?, db.sum("savings").await?);
    println!("accepted: {accepted:?}; balances: {balances:?}");
    assert_eq!(balances, (30, 80), "one of the two 80s is refused");
    Ok(())
}
