//! A shop whose copies share a database and keep out of each other's way with locks.
//!
//! `routes` has the locked functions, `database` the SQL, and `error` the HTTP answer to each
//! failure.

mod database;
mod error;
mod routes;

pub use database::Database;
pub use error::ShopError;
pub use routes::{Shop, router};

/// The recipes are compiled here because this crate has axum and sqlx.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/recipes.md")]
struct Recipes;
