//! Which node serves a key.

use std::sync::{Arc, Weak};

use super::Redis;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
use super::discovery::Discovery;
use super::node::Node;
use crate::settings::Servers;
use crate::store::{Op, Ops, Via};

pub enum Routes {
    Fixed(Arc<Node>),
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    Discovered(Box<Discovery>),
}

// Without Sentinel and Cluster, most of these have nothing to do.
#[cfg_attr(
    not(any(feature = "cluster", feature = "sentinel")),
    allow(unused_variables)
)]
impl Routes {
    pub fn new(redis: Weak<Redis>, servers: Servers) -> Routes {
        match servers {
            Servers::One(client) => Routes::Fixed(Node::new(redis, *client)),
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            Servers::Listed(directory) => {
                Routes::Discovered(Box::new(Discovery::new(redis, *directory)))
            }
        }
    }

    pub fn send(&self, redis: &Redis, ops: Ops, via: Via) {
        match self {
            Routes::Fixed(node) => node.send(redis, ops, via),
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            Routes::Discovered(discovery) => discovery.send(redis, ops, via),
        }
    }

    pub fn is_cluster(&self) -> bool {
        match self {
            Routes::Fixed(_) => false,
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            Routes::Discovered(discovery) => discovery.is_cluster(),
        }
    }

    /// Sends `op` to the `host:port` that `from` named in its place.
    pub fn redirect(&self, redis: &Redis, op: Op, from: &Node, address: &str) {
        match self {
            Routes::Fixed(_) => unreachable!("only a cluster's redirections are followed"),
            #[cfg(any(feature = "cluster", feature = "sentinel"))]
            Routes::Discovered(discovery) => discovery.redirect(redis, op, from, address),
        }
    }

    /// A node failed, so the primary may have changed.
    pub fn doubt(&self) {
        #[cfg(any(feature = "cluster", feature = "sentinel"))]
        if let Routes::Discovered(discovery) = self {
            discovery.refresh();
        }
    }

    /// Called now and then while locks are in use.
    pub fn keep_fresh(&self) {
        #[cfg(any(feature = "cluster", feature = "sentinel"))]
        if let Routes::Discovered(discovery) = self {
            discovery.keep_fresh();
        }
    }
}
