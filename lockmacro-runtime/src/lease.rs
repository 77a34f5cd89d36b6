use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::IntoDuration;
use crate::clock::span;
use crate::engine::Engine;
use crate::store::Via;
use crate::table::{CallId, Signal};

/// A body's view of its lock. It can be cloned and sent elsewhere, and does not keep the lock.
#[derive(Clone)]
pub struct Lease {
    pub(crate) engine: Arc<Engine>,
    pub(crate) call: CallId,
    pub(crate) signal: Arc<Signal>,
}

impl Lease {
    /// A positive number that rises with each new exclusive holder of the key.
    ///
    /// Store it with your write, and refuse writes with a lower one. That stops even a holder that
    /// stalled past its lease with the write already on its way.
    pub fn fence(&self) -> i64 {
        self.signal.fence.load(Ordering::Relaxed)
    }

    /// Whether the lease is still in force, as far as this process knows. It does no I/O.
    pub fn is_held(&self) -> bool {
        self.engine.callers_now() < self.signal.deadline()
    }

    /// Moves the end that `max_hold` set later by this much, and returns whether the lease is
    /// still held. A lease without `max_hold` has no end to move.
    pub fn extend(&self, by: impl IntoDuration) -> bool {
        let by = by.into_duration().map_or(0, span);
        self.engine
            .call(Via::Keeper, None, |table, _| table.extend(self.call, by))
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease")
            .field("fence", &self.fence())
            .finish_non_exhaustive()
    }
}
