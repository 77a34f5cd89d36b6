//! The functions that `run` multiplies. It turns each key comment into the attribute being timed.

use std::io::{Error, Result};

#[derive(Debug)]
pub struct Order {
    pub sku: String,
    pub count: u32,
}

pub async fn stock(id: u64) -> Result<u32> {
    u32::try_from(id).map_err(Error::other)
}

fn main() {}

pub mod sample {
    use super::{Error, Order, Result, stock};

    // key: goods_<id>
    pub async fn buy(id: u64) -> Result<u32> {
        let left = stock(id).await?;
        if left == 0 {
            return Err(Error::other("sold out"));
        }
        Ok(left - 1)
    }

    // key: coupon_<coupon>_<user>
    pub async fn claim(user: u64, coupon: &str) -> Result<bool> {
        Ok(stock(user).await? > 0 && !coupon.is_empty())
    }

    // key: sku_<order.sku>
    pub async fn reserve(order: Order, id: u64) -> Result<String> {
        let left = stock(id).await?.saturating_sub(order.count);
        Ok(format!("{left} of {}", order.sku))
    }

    // key: report_<day>
    pub fn report(day: u32, orders: &[Order]) -> Result<u32> {
        Ok(orders.iter().map(|order| order.count).sum::<u32>() + day)
    }

    #[derive(Debug)]
    pub struct Shop {
        pub tenant: u64,
    }

    impl Shop {
        // key: shop_<self.tenant>_<id>
        pub async fn restock(&self, id: u64, count: u32) -> Result<u32> {
            Ok(stock(self.tenant + id).await? + count)
        }
    }
}
