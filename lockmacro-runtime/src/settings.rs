//! A locker's settings, checked and ready to use.

use redis::Client;

use crate::clock::{MILLI, Time};

pub struct Settings {
    pub prefix: String,
    pub suffix: String,
    pub timeout: Time,
    pub replicas: Option<u32>,
    pub allow_eviction: bool,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            prefix: String::new(),
            suffix: "_lock".into(),
            timeout: 2000 * MILLI,
            replicas: None,
            allow_eviction: false,
        }
    }
}

impl Settings {
    pub fn write_name(&self, text: &mut String, key: &str) {
        text.push_str(&self.prefix);
        text.push_str(key);
        text.push_str(&self.suffix);
    }

    pub fn full_name(&self, key: &str) -> String {
        let mut name = String::with_capacity(64);
        self.write_name(&mut name, key);
        name
    }

    /// Leaves time for a second attempt on a new connection.
    pub fn connection_patience(&self) -> Time {
        self.timeout / 2
    }

    pub fn replica_patience(&self) -> Time {
        self.timeout / 4
    }

    /// Short, because the keeper is there to take over.
    pub fn lane_patience(&self) -> Time {
        self.timeout / 8
    }
}

pub enum Servers {
    One(Box<Client>),
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    Listed(Box<Directory>),
}

#[cfg(any(feature = "cluster", feature = "sentinel"))]
pub use listed::{Address, Directory, Lister, client_for};

#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod listed {
    use std::fmt;

    use redis::Client;
    use redis::ConnectionAddr::{Tcp, TcpTls};

    /// Where to ask for the primaries. Each client is a pattern for [`client_for`].
    pub struct Directory {
        pub lister: Lister,
        pub seeds: Vec<Address>,
        pub source: Client,
        pub primary: Client,
    }

    pub enum Lister {
        #[cfg(feature = "sentinel")]
        Sentinel { service: String },
        #[cfg(feature = "cluster")]
        Cluster,
    }

    impl Lister {
        pub fn name(&self) -> &'static str {
            if self.is_cluster() {
                "cluster"
            } else {
                "sentinels"
            }
        }

        pub fn is_cluster(&self) -> bool {
            match self {
                #[cfg(feature = "sentinel")]
                Lister::Sentinel { .. } => false,
                #[cfg(feature = "cluster")]
                Lister::Cluster => true,
            }
        }
    }

    #[derive(Clone, PartialEq, Eq, Hash)]
    pub struct Address {
        pub host: String,
        pub port: u16,
    }

    impl Address {
        /// A server that names no host means its own.
        pub fn seen_from(source: &Client, host: &str, port: u16) -> Address {
            let host = match source.get_connection_info().addr() {
                Tcp(own, _) | TcpTls { host: own, .. } if matches!(host, "" | "?") => own,
                _ => host,
            };
            Address {
                host: host.into(),
                port,
            }
        }
    }

    impl fmt::Display for Address {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}:{}", self.host, self.port)
        }
    }

    /// A client like `pattern`, with its credentials and certificates, for another address.
    pub fn client_for(pattern: &Client, address: &Address) -> Client {
        let info = pattern.get_connection_info().clone();
        let mut target = info.addr().clone();
        if let Tcp(host, port) | TcpTls { host, port, .. } = &mut target {
            (*host, *port) = (address.host.clone(), address.port);
        }
        Client::open(info.set_addr(target)).expect("only a URL can be invalid")
    }
}
