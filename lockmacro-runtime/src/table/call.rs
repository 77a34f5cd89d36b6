//! A call's state, and the steps that all of its phases share.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use smallvec::SmallVec;

use super::acquire::Acquiring;
use super::claim::{Claim, Releasers, State};
use super::{Item, Table};
use crate::clock::{NEVER, Time};
use crate::key::Keys;
use crate::store::{Key, Serial, Token};
use crate::{LockError, Mode};

pub(super) const PARENT_ENDED: &str = "the lease of the enclosing call has ended";

/// Names one call for good: the index alone is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId {
    pub(super) index: usize,
    pub(super) serial: Serial,
}

/// What a call asks of its leases. A claim serves only calls with its own terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub mode: Mode,
    pub ttl: Time,
    pub max_hold: Time,
    pub min_hold: Time,
}

impl Terms {
    /// Whether calls can share one lease, or pass it on.
    pub(super) fn is_plain(&self) -> bool {
        self.max_hold == NEVER && self.min_hold == 0
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub keys: Keys,
    pub terms: Terms,
    pub wait: Time,
    /// Whether the body can see its fence. Asking the store for one costs a command.
    pub is_fenced: bool,
}

/// What a caller reads without locking the table.
#[derive(Default)]
pub struct Signal {
    /// The body may run while the time is before this. Zero outside the body.
    deadline: AtomicU64,
    pub fence: AtomicI64,
    /// Set once the call has left the table.
    ending: OnceLock<Option<Box<LockError>>>,
    pub waker: AtomicWaker,
}

pub(super) struct Call {
    pub serial: Serial,
    pub terms: Terms,
    pub is_fenced: bool,
    pub wants: SmallVec<[Want; 1]>,
    pub phase: Phase,
    /// How many wants are queued.
    pub queued: u16,
    /// How many claims that it let go of are not yet left or passed on.
    pub releases: u32,
    /// The calls that re-entered this one.
    pub nested: Vec<usize>,
    pub signal: Arc<Signal>,
    pub is_marked: bool,
}

pub(super) enum Phase {
    Acquiring(Acquiring),
    Running {
        started: Time,
        end: Time,
    },
    /// Keeps its place until `evict_at`, so that the body can stop before the next one starts.
    Lost {
        error: Box<LockError>,
        evict_at: Time,
    },
    Ending {
        error: Option<Box<LockError>>,
        until: Time,
    },
}

pub(super) struct Want {
    pub key: Key,
    /// The enclosing call that holds this key, if the call re-enters it.
    pub parent: Option<CallId>,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    Out,
    Queued { slot: usize },
    Holding(Token),
}

impl Call {
    pub fn position(&self, key: &str) -> Option<usize> {
        self.wants
            .binary_search_by(|want| (*want.key).cmp(key))
            .ok()
    }
}

impl Table {
    pub(super) fn review_call(&mut self, index: usize) -> Time {
        let call = &mut self.calls[index];
        match call.phase {
            Phase::Acquiring(_) => self.review_acquiring(index),
            Phase::Running { end, .. } => self.review_running(index, end),
            Phase::Lost { evict_at, .. } if self.now < evict_at => evict_at,
            Phase::Lost { .. } => {
                self.withdraw(index, 0);
                NEVER
            }
            Phase::Ending { until, .. } if call.releases > 0 && self.now < until => until,
            Phase::Ending { .. } => {
                self.remove(index);
                NEVER
            }
        }
    }

    pub(super) fn call(&self, id: CallId) -> Option<&Call> {
        let call = self.calls.get(id.index)?;
        (call.serial == id.serial).then_some(call)
    }

    pub(super) fn running(&self, id: CallId) -> Option<&Call> {
        self.call(id)
            .filter(|call| matches!(call.phase, Phase::Running { .. }))
    }

    pub(super) fn wake(&mut self, index: usize) {
        self.effects.wake.push(self.calls[index].signal.clone());
    }

    pub(super) fn mark_nested(&mut self, index: usize) {
        for position in 0..self.calls[index].nested.len() {
            self.mark(Item::Call(self.calls[index].nested[position]));
        }
    }

    /// The claim in the store that a want rests on, through any enclosing calls.
    pub(super) fn root_claim(&mut self, index: usize, position: usize) -> Option<&mut Claim> {
        let mut want = &self.calls[index].wants[position];
        while let Some(parent) = want.parent {
            let parent = self.running(parent)?;
            want = &parent.wants[parent.position(&want.key)?];
        }
        match want.place {
            Place::Holding(token) => self.claim(token),
            _ => None,
        }
    }

    /// Takes the call's wants from position `from` on out of their queues and claims. The call
    /// will not answer before the claims that it was the last to hold or wait for are left.
    pub(super) fn withdraw(&mut self, index: usize, from: usize) {
        let call = &mut self.calls[index];
        let serial = call.serial;
        for position in from..call.wants.len() {
            let call = &mut self.calls[index];
            let (slot, unneeded) =
                match std::mem::replace(&mut call.wants[position].place, Place::Out) {
                    Place::Out => continue,
                    Place::Queued { slot } => {
                        call.queued -= 1;
                        (slot, self.slots[slot].dequeue(serial))
                    }
                    Place::Holding(token) => {
                        (token.slot, self.slots[token.slot].detach(token, index))
                    }
                };
            if let Some(claim) = unneeded.filter(|claim| claim.state != State::Lost) {
                claim.releasers.push(CallId { index, serial });
                call.releases += 1;
            }
            self.mark(Item::Slot(slot));
        }
    }

    /// Lets go of everything. The caller gets its result once that is confirmed, or at `until`.
    pub(super) fn end(&mut self, index: usize, error: Option<Box<LockError>>, until: Time) {
        let call = &mut self.calls[index];
        call.phase = Phase::Ending { error, until };
        call.signal.end();
        self.effects.ops.reserve(call.wants.len());
        self.withdraw(index, 0);
        self.mark_nested(index);
        self.mark(Item::Call(index));
    }

    /// Tells the calls that one of the releases they wait for is over.
    pub(super) fn released(&mut self, releasers: Releasers) {
        for id in &releasers {
            if self.call(*id).is_some() {
                self.calls[id.index].releases -= 1;
                self.mark(Item::Call(id.index));
            }
        }
    }

    /// Removes a call that is ending, and posts its result.
    pub(super) fn remove(&mut self, index: usize) {
        let call = self.calls.remove(index);
        self.timers.cancel(Item::Call(index));
        for parent in call.wants.iter().filter_map(|want| want.parent) {
            if self.call(parent).is_some() {
                self.calls[parent.index]
                    .nested
                    .retain(|other| *other != index);
            }
        }
        if let Phase::Ending { error, .. } = call.phase {
            call.signal.ending.get_or_init(|| error);
        }
        self.effects.wake.push(call.signal);
    }
}

impl Signal {
    /// How the call ended, if it has.
    pub fn result(&self) -> Option<Result<(), LockError>> {
        let error = self.ending.get()?.as_deref();
        Some(error.cloned().map_or(Ok(()), Err))
    }

    pub fn poll_result(&self, context: &Context) -> Poll<Result<(), LockError>> {
        if self.ending.get().is_none() {
            self.waker.register(context.waker());
        }
        self.result().map_or(Poll::Pending, Poll::Ready)
    }

    pub fn deadline(&self) -> Time {
        self.deadline.load(Ordering::Acquire)
    }

    pub(super) fn hold_until(&self, deadline: Time) {
        self.deadline.store(deadline, Ordering::Release);
    }

    pub(super) fn end(&self) {
        self.hold_until(0);
    }
}
