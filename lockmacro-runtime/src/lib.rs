//! Run a function under a Redis lock, with one attribute.
//!
//! ```
//! use lockmacro_runtime::{LockError, Locker, distributed_lock};
//!
//! #[distributed_lock(key = "goods_<id>", ttl = 10)]
//! async fn buy(id: u64) -> Result<&'static str, LockError> {
//!     Ok("sold")
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! // A service sets `LOCKMACRO_URL=redis://…` or calls `Locker::new(url)?.install()`.
//! Locker::memory().install()?;
//! assert_eq!(buy(7).await?, "sold");
//! # Ok(())
//! # }
//! ```
//!
//! The lock is renewed while the body runs and released however it ends. [`distributed_lock`]
//! lists the options, [`Lock`] offers the same around a closure or as a guard, and [`Locker`] is
//! the connection to the store.
//!
//! | feature | adds |
//! |---|---|
//! | `tls` | `rediss://`, with rustls |
//! | `sentinel` | `redis+sentinel://` |
//! | `cluster` | `redis+cluster://` |
//! | `metrics` | counters, gauges and histograms through the `metrics` crate |

#![warn(missing_docs)]

// What users hold.
mod builder;
mod duration;
mod error;
mod guard;
mod lease;
mod lock;
mod locker;
mod mode;
mod status;

// One call, from the caller's side.
mod call;
mod observe;
mod run;
mod scope;

// `table` decides, `store` talks to Redis, and `engine` joins the two.
mod clock;
mod engine;
mod keeper;
mod key;
mod settings;
mod store;
mod table;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use builder::Builder;
pub use duration::IntoDuration;
pub use error::{LockError, LockErrorKind};
pub use guard::{BlockingGuard, Guard};
pub use lease::Lease;
pub use lock::Lock;
pub use locker::Locker;
pub use lockmacro::distributed_lock;
pub use mode::Mode;
/// The version of redis-rs whose [`Client`](redis::Client) a [`Builder`] accepts.
pub use redis;
pub use status::{Holder, LockStatus};
