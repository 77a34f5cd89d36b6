//! One server, with one locker behind a proxy and one beside it.

use lockmacro_runtime::Locker;
use testkit::{Proxy, Server, wait_until};

use super::{Call, connected};

pub struct Network {
    /// Goes through the proxy.
    pub locker: Locker,
    /// Goes straight to the server.
    pub rival: Locker,
    pub proxy: Proxy,
    pub server: Server,
}

impl Network {
    pub fn start() -> Self {
        let server = Server::start();
        let proxy = Proxy::to(&server);
        Self {
            locker: connected(&proxy.url()),
            rival: connected(&server.url()),
            proxy,
            server,
        }
    }

    pub fn call(&self) -> Call {
        Call::new(&self.locker, "door")
    }

    pub fn rival_call(&self) -> Call {
        Call::new(&self.rival, "door")
    }

    /// The keys here have a `ttl` of an hour, so only a release can end this wait.
    pub fn await_release(&self) {
        wait_until("the key is freed", || self.server.keys().is_empty());
    }

    pub fn await_mishap(&self) {
        wait_until("the mishap strikes", || self.proxy.pending_mishaps() == 0);
    }
}
