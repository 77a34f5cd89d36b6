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

use std::collections::{BTreeSet, VecDeque};
use std::hash::RandomState;
use std::sync::Arc;

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;
use tokio::sync::oneshot;

use self::call::Call;
pub use self::call::{CallId, Request, Signal, Terms};
use self::slot::Slot;
use crate::clock::{NEVER, Time};
use crate::observe::Incident;
use crate::store::Ops;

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
    /// Orders calls, arrivals at a slot and claims among each other.
    last_serial: u64,
    timers: BTreeSet<(Time, Item)>,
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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Slot(usize),
    Call(usize),
    Drains,
}

/// When a call or slot is next reviewed. A timer may fire early, so it is only ever moved forward.
struct Agenda {
    timer: Time,
    marked: bool,
}

impl Agenda {
    const EMPTY: Agenda = Agenda {
        timer: NEVER,
        marked: false,
    };
}

impl Table {
    pub fn new(timeout: Time) -> Table {
        Table {
            timeout,
            ..Table::default()
        }
    }

    pub fn catch_up(&mut self, now: Time) {
        self.now = self.now.max(now);
        while self.next_timer() <= self.now {
            let Some((_, item)) = self.timers.pop_first() else {
                break;
            };
            if let Some(agenda) = self.agenda(item) {
                agenda.timer = NEVER;
            }
            self.mark(item);
        }
        self.settle();
    }

    pub fn next_timer(&self) -> Time {
        self.timers.first().map_or(NEVER, |(at, _)| *at)
    }

    pub fn take_effects(&mut self) -> Option<Effects> {
        self.settle();
        self.answer_drains();
        if self.calls.capacity().max(self.slots.capacity()) > KEPT_CAPACITY && self.size() == 0 {
            (self.calls, self.slots, self.slots_by_key, self.marked) = Default::default();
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

    fn settle(&mut self) {
        while let Some(item) = self.marked.pop_front() {
            let Some(agenda) = self.agenda(item) else {
                continue;
            };
            agenda.marked = false;
            let next = match item {
                Item::Slot(index) => self.review_slot(index),
                Item::Call(index) => self.review_call(index),
                Item::Drains => NEVER,
            };
            self.schedule(item, next);
        }
    }

    fn agenda(&mut self, item: Item) -> Option<&mut Agenda> {
        match item {
            Item::Slot(index) => Some(&mut self.slots.get_mut(index)?.agenda),
            Item::Call(index) => Some(&mut self.calls.get_mut(index)?.agenda),
            Item::Drains => None,
        }
    }

    fn mark(&mut self, item: Item) {
        if let Some(agenda) = self.agenda(item)
            && !std::mem::replace(&mut agenda.marked, true)
        {
            self.marked.push_back(item);
        }
    }

    fn schedule(&mut self, item: Item, at: Time) {
        if let Some(agenda) = self.agenda(item)
            && at < agenda.timer
        {
            let old = std::mem::replace(&mut agenda.timer, at);
            self.unschedule(item, old);
            self.timers.insert((at, item));
        }
    }

    fn unschedule(&mut self, item: Item, timer: Time) {
        if timer != NEVER {
            self.timers.remove(&(timer, item));
        }
    }

    fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}
