//! The Redis store.
//!
//! [`routes`] finds the [`node`] that serves a key. A node sends ops through a [`pipe`], as a
//! [`batch`] of whatever is pending, keeps an eye on its [`health`], and has a [`watch`] that
//! receives pushes and notices a restart.

mod batch;
mod blocking;
#[cfg(feature = "cluster")]
mod cluster;
mod commands;
#[cfg(any(feature = "cluster", feature = "sentinel"))]
mod discovery;
mod errors;
mod format;
mod health;
mod inbox;
mod node;
mod outage;
mod pipe;
mod replies;
mod results;
mod routes;
#[cfg(feature = "sentinel")]
mod sentinel;
mod watch;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use self::format::Identity;
use self::routes::Routes;
use super::{Op, Ops, Via};
use crate::clock::{SECOND, Time};
use crate::engine::Engine;
use crate::settings::{Servers, Settings};

/// How an op is sent, given any earlier attempts, which certainly did not run.
#[derive(Clone, Copy, Default)]
pub struct Detour {
    way: batch::Way,
    /// A plain `SET NX` found the key taken.
    by_script: bool,
    /// Its batch was denied, perhaps over another key.
    alone: bool,
    /// Its cluster slot is moving to this node.
    asking: bool,
    attempts: u8,
}

pub struct Redis {
    engine: Weak<Engine>,
    settings: Arc<Settings>,
    identity: Identity,
    routes: Routes,
    contended: Contended,
    /// Whether any node needs replicas. A grant that comes by push has not reached them yet.
    is_replicated: AtomicBool,
}

impl Redis {
    pub fn new(engine: Weak<Engine>, settings: Arc<Settings>, servers: Servers) -> Arc<Redis> {
        Arc::new_cyclic(|redis| Redis {
            engine,
            identity: Identity::new(),
            routes: Routes::new(redis.clone(), servers),
            contended: Contended(std::array::from_fn(|_| AtomicU64::new(0))),
            is_replicated: AtomicBool::new(false),
            settings,
        })
    }

    pub fn submit(&self, ops: Ops, via: Via) {
        self.routes.send(self, ops, via);
    }

    fn has_keys(&self) -> bool {
        self.engine
            .upgrade()
            .is_some_and(|engine| engine.has_keys())
    }

    fn recheck(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.recheck();
        }
    }
}

/// Keys that were lately found taken, by hash. Their takes skip the `SET NX` that would probably
/// waste a round trip. A wrong guess either way costs only time.
struct Contended([AtomicU64; 256]);

impl Contended {
    fn cell(&self, op: &Op) -> &AtomicU64 {
        &self.0[op.key_hash as usize % self.0.len()]
    }

    fn note(&self, op: &Op, now: Time) {
        self.cell(op).store(now + SECOND, Ordering::Relaxed);
    }

    fn contains(&self, op: &Op, now: Time) -> bool {
        now < self.cell(op).load(Ordering::Relaxed)
    }
}
