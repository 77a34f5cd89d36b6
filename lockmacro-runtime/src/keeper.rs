//! The library's own thread. Renewals, timers and clean-up run here, so that they go on whatever
//! the user's runtimes do.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

/// Starts the thread on first use. Like `std::thread::spawn`, panics if the system refuses one.
pub fn runtime() -> &'static Handle {
    static KEEPER: LazyLock<Handle> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.expect("lockmacro could not create its runtime");
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("lockmacro".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))
            .expect("lockmacro could not start its thread");
        handle
    });
    &KEEPER
}
