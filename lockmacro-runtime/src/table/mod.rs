//! Every decision about this process's locks, with no I/O and no clock.
//!
//! A *call* wants one or more keys. Each key in use has a *slot*, with a queue of waiting calls
//! and this process's *claims*: its entries in the store. A claim is asked for on behalf of the
//! first waiter, and serves whichever calls fit it once it is granted.
//!
//! Each input changes some state and marks the calls and slots concerned. [`Table::settle`] then
//! reviews those until nothing is marked, and leaves [`Effects`] for the caller to carry out.
//! Every input follows a [`Table::catch_up`], so no state is ever seen past its deadline.

mod acquire;
mod agenda;
mod answers;
mod call;
mod claim;
mod hold;
mod requests;
mod serve;
mod shutdown;
#[cfg(test)]
mod simulation;
mod slot;
mod timers;
mod waiters;

use std::collections::VecDeque;
use std::hash::RandomState;
use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use self::agenda::Item;
use self::call::Call;
pub use self::call::{CallId, Request, Signal, Terms};
use self::slot::Slot;
use self::timers::Timers;
use self::waiters::Spares;
use crate::clock::Time;
use crate::observe::Incident;
use crate::store::{Ops, Serial};

/// Tables that grew past this many places give their memory back once they are empty.
const KEPT_CAPACITY: usize = 1024;

#[derive(Default)]
pub struct Table {
    now: Time,
    timeout: Time,
    calls: Slab<Call>,
    slots: Slab<Slot>,
    slots_by_key: HashTable<usize>,
    hasher: RandomState,
    spares: Spares,
    /// Orders calls, arrivals at a slot and claims among each other.
    last_serial: u64,
    timers: Timers,
    marked: VecDeque<Item>,
    closed: bool,
    /// When the last `cancel_grace` ends.
    graces_end: Time,
    drains: Vec<(Time, oneshot::Sender<bool>)>,
    check_drains_at: Time,
    effects: Effects,
}

#[derive(Default)]
pub struct Effects {
    pub ops: Ops,
    pub wake: SmallVec<[Arc<Signal>; 2]>,
    pub incidents: Vec<Incident>,
    pub drained: Vec<(oneshot::Sender<bool>, bool)>,
}

impl Table {
    pub fn new(timeout: Time) -> Table {
        Table {
            timeout,
            ..Table::default()
        }
    }

    pub fn take_effects(&mut self) -> Option<Effects> {
        self.settle();
        self.answer_drains();
        if self.calls.capacity().max(self.slots.capacity()) > KEPT_CAPACITY && self.size() == 0 {
            (self.calls, self.slots, self.slots_by_key, self.marked) = Default::default();
            self.timers = Timers::default();
        }
        let Effects {
            ops,
            wake,
            incidents,
            drained,
        } = &self.effects;
        let count = ops.len() + wake.len() + incidents.len() + drained.len();
        (count > 0).then(|| std::mem::take(&mut self.effects))
    }

    pub fn size(&self) -> usize {
        self.calls.len() + self.slots.len()
    }

    pub fn has_keys(&self) -> bool {
        !self.slots.is_empty()
    }

    fn serial(&mut self) -> Serial {
        self.last_serial += 1;
        Serial::MIN.saturating_add(self.last_serial)
    }
}

/// The rest of the 1 KiB that a held lock may take goes to its caller's side and its boxed body.
#[test]
fn a_held_lock_takes_at_most_half_a_kibibyte_of_the_table() {
    let bytes = size_of::<Slot>() + size_of::<Call>();
    assert!(bytes <= 512, "{bytes}");
}
