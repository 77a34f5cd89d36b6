//! A call from its arrival to the start of its body.
//!
//! A call with several keys tries them all at once. If one is busy, it keeps those that sort
//! before it, lets the others go, and queues there. It never waits for a key while it holds a
//! later one, so no two calls can wait for each other.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::call::{Call, CallId, PARENT_ENDED, Phase, Place, Request, Signal, Want};
use super::{Item, Table};
use crate::LockErrorKind::{Busy, Invalid, Lost, Unavailable};
use crate::clock::{MILLI, NEVER, Time};
use crate::store::Key;
use crate::{LockError, Mode};

/// How often a waiter is woken to show that it is still polled. One that misses a roll call steps
/// aside until its next poll, so any number of stalled waiters cost the others two intervals.
const ROLL_CALL: Time = 500 * MILLI;

#[derive(Clone, Copy)]
pub(super) struct Acquiring {
    /// Whether it may still queue behind a holder, which it may until `wait_ends`.
    patient: bool,
    wait_ends: Time,
    give_up_at: Time,
    /// Inside another locked body, which a shutdown lets finish.
    enclosed: bool,
    attention: Attention,
    roll_call_at: Time,
    /// Doubles with each miss, so that a caller on a slow executor gets through in the end.
    roll_call_interval: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Attention {
    Polled,
    Called,
    Dormant,
}

impl Table {
    /// Adds a call. `enclosing` are the calls whose bodies it is made from, innermost first.
    pub fn begin(
        &mut self,
        request: &Request,
        enclosing: &[CallId],
        reenters: bool,
        signal: Arc<Signal>,
    ) -> Result<CallId, LockError> {
        // A crowd that does not wait is turned away here, before anything is set up for it.
        if let ([key], 0, []) = (&request.keys[..], request.wait, enclosing)
            && !self.closed
            && self.is_full(key, request.terms.mode)
        {
            return Err(busy(key.clone()));
        }
        let mut wants = smallvec::SmallVec::<[Want; 1]>::with_capacity(request.keys.len());
        for key in &request.keys {
            let holds_key = |id: &CallId| self.call(*id).and_then(|c| c.position(key)).is_some();
            let parent = enclosing
                .iter()
                .copied()
                .find(holds_key)
                .filter(|_| reenters);
            if let Some(parent) = parent {
                check_reentry(self.calls[parent.index].terms.mode, request.terms.mode)
                    .map_err(|message| LockError::on(Invalid, key.clone(), message))?;
            }
            let (key, place) = (key.clone(), Place::Out);
            wants.push(Want { key, parent, place });
        }
        let (index, serial) = (self.calls.vacant_key(), self.serial());
        for parent in wants.iter().filter_map(|want| want.parent) {
            let nested = &mut self.calls[parent.index].nested;
            if nested.last() != Some(&index) {
                nested.push(index);
            }
        }
        self.calls.insert(Call {
            serial,
            terms: request.terms,
            is_fenced: request.is_fenced,
            wants,
            phase: Phase::Acquiring(Acquiring {
                patient: request.wait > 0,
                wait_ends: self.now + request.wait,
                give_up_at: self.now + request.wait + self.timeout,
                enclosed: !enclosing.is_empty(),
                attention: Attention::Polled,
                roll_call_at: self.now + ROLL_CALL,
                roll_call_interval: ROLL_CALL,
            }),
            queued: 0,
            releases: 0,
            nested: Vec::new(),
            signal,
            is_marked: false,
        });
        self.mark(Item::Call(index));
        Ok(CallId { index, serial })
    }

    /// The calls whose keys this one re-enters.
    pub fn parents(&self, id: CallId) -> Vec<CallId> {
        let wants = self.calls[id.index].wants.iter();
        let mut parents: Vec<CallId> = wants.filter_map(|want| want.parent).collect();
        parents.dedup();
        parents
    }

    /// Starts the body if every key is held. A refusal comes through the call's [`Signal`].
    pub fn try_start(&mut self, id: CallId) -> bool {
        if self.call(id).is_some()
            && let Phase::Acquiring(state) = &mut self.calls[id.index].phase
            && std::mem::replace(&mut state.attention, Attention::Polled) == Attention::Dormant
        {
            // The store is not to blame for the time that the caller was away.
            state.give_up_at = state.give_up_at.max(self.now + self.timeout);
            state.roll_call_at = self.now + state.roll_call_interval;
            self.mark(Item::Call(id.index));
        }
        self.settle();
        let is_acquiring = |call: &Call| matches!(call.phase, Phase::Acquiring(_));
        let is_ready = self.call(id).is_some_and(is_acquiring) && self.is_ready(id.index);
        if is_ready {
            self.start(id.index);
        }
        is_ready
    }

    pub(super) fn review_acquiring(&mut self, index: usize) -> Time {
        let (now, mut state) = (self.now, *self.acquiring(index));
        if let Some(error) = self.obstacle(index, state.enclosed) {
            self.fail(index, error);
            return NEVER;
        }
        if state.attention == Attention::Dormant {
            return NEVER;
        }
        if state.patient && state.wait_ends <= now {
            state.patient = false;
            self.stop_waiting(index);
        }
        if state.roll_call_at <= now {
            state.roll_call_at = now + state.roll_call_interval;
            self.wake(index);
            if state.attention == Attention::Called {
                state.attention = Attention::Dormant;
                state.roll_call_interval = NEVER.min(2 * state.roll_call_interval);
                *self.acquiring(index) = state;
                self.withdraw(index, 0);
                return NEVER;
            }
            state.attention = Attention::Called;
        }
        *self.acquiring(index) = state;
        if self.calls[index].queued == 0 {
            self.ask_for_the_rest(index, state.patient);
        }
        if self.is_ready(index) {
            self.wake(index);
            return state.roll_call_at;
        }
        if state.give_up_at <= now {
            let error = self.no_answer(index);
            self.fail(index, error);
            return NEVER;
        }
        let wait_ends = if state.patient {
            state.wait_ends
        } else {
            NEVER
        };
        wait_ends.min(state.give_up_at).min(state.roll_call_at)
    }

    fn acquiring(&mut self, index: usize) -> &mut Acquiring {
        match &mut self.calls[index].phase {
            Phase::Acquiring(state) => state,
            _ => unreachable!("only an acquiring call has queued wants"),
        }
    }

    fn obstacle(&self, index: usize, enclosed: bool) -> Option<LockError> {
        let wants = &self.calls[index].wants;
        if !enclosed {
            let message = "the locker is shut down";
            return (self.closed)
                .then(|| LockError::on(Unavailable, wants[0].key.clone(), message));
        }
        let is_orphan = |want: &&Want| want.parent.is_some_and(|id| self.running(id).is_none());
        let orphan = wants.iter().find(is_orphan)?;
        Some(LockError::on(Lost, orphan.key.clone(), PARENT_ENDED))
    }

    fn ask_for_the_rest(&mut self, index: usize, patient: bool) {
        let wants = &self.calls[index].wants;
        let Some(first) = wants.iter().position(|want| want.place == Place::Out) else {
            return;
        };
        let count = wants.len();
        self.effects.ops.reserve(count - first);
        for position in first..count {
            self.enqueue(index, position, patient && first + 1 == count);
        }
    }

    fn stop_waiting(&mut self, index: usize) {
        for position in 0..self.calls[index].wants.len() {
            let call = &self.calls[index];
            if let Place::Queued { slot } = call.wants[position].place {
                self.slots[slot].waiters.stop_waiting(call.serial);
                self.mark(Item::Slot(slot));
            }
        }
    }

    /// Whether every key is held, by a claim that is prepared for this body.
    fn is_ready(&mut self, index: usize) -> bool {
        let call = &self.calls[index];
        let holds = |want: &Want| matches!(want.place, Place::Holding(_));
        if call.queued > 0 || !call.wants.iter().all(holds) {
            return false;
        }
        let (now, min_hold, mut ready) = (self.now, call.terms.min_hold, true);
        let is_fenced = call.is_fenced;
        for position in (0..call.wants.len()).take_while(|_| min_hold > 0 || is_fenced) {
            if let Some(claim) = self.root_claim(index, position)
                && !claim.prepare(min_hold, is_fenced, now)
            {
                let slot = claim.token.slot;
                self.mark(Item::Slot(slot));
                ready = false;
            }
        }
        ready
    }

    fn start(&mut self, index: usize) {
        let (now, call) = (self.now, &self.calls[index]);
        let (terms, count) = (call.terms, call.wants.len());
        let end = NEVER.min(now + terms.max_hold);
        let mut fence = 0;
        for position in 0..count {
            if let Some(claim) = self.root_claim(index, position) {
                claim.start(terms.min_hold, now);
                fence = fence.max(claim.fence);
            }
        }
        if self.calls[index].is_fenced {
            self.raise_fence(index, fence);
        }
        self.calls[index].phase = Phase::Running { started: now, end };
        self.set_end(index, end);
    }

    /// A call uses one fence for all of its keys. Their next holders must get higher ones, and the
    /// calls that it re-enters must not be fenced out by its writes.
    fn raise_fence(&mut self, index: usize, fence: i64) {
        let signal = &self.calls[index].signal;
        if signal.fence.fetch_max(fence, Ordering::Relaxed) >= fence {
            return;
        }
        for position in 0..self.calls[index].wants.len() {
            if let Some(parent) = self.calls[index].wants[position].parent {
                self.raise_fence(parent.index, fence);
            } else if let Some(claim) = self.root_claim(index, position)
                && claim.fence > 0
            {
                claim.fence = claim.fence.max(fence);
            }
        }
    }

    /// The key at `position` is busy.
    pub(super) fn refuse(&mut self, index: usize, position: usize) {
        if self.acquiring(index).patient {
            self.withdraw(index, position);
            self.enqueue(index, position, true);
        } else {
            let key = self.calls[index].wants[position].key.clone();
            self.fail(index, busy(key));
        }
    }

    pub(super) fn fail(&mut self, index: usize, error: LockError) {
        let until = self
            .acquiring(index)
            .give_up_at
            .min(self.now + self.timeout);
        self.end(index, Some(Box::new(error)), until);
    }

    #[cold]
    fn no_answer(&self, index: usize) -> LockError {
        let wants = &self.calls[index].wants;
        let queued = wants.iter().find_map(|want| match want.place {
            Place::Queued { slot } => Some(&self.slots[slot]),
            _ => None,
        });
        let key = queued.map_or(&wants[0].key, |slot| &slot.key).clone();
        match queued.and_then(|slot| slot.trouble.as_ref()) {
            Some(trouble) => trouble.failure.about(key),
            None => {
                let timeout = Duration::from_nanos(self.timeout);
                let message = format!("the store gave no usable answer within {timeout:?}");
                LockError::on(Unavailable, key, message)
            }
        }
    }
}

fn busy(key: Key) -> LockError {
    LockError::on(Busy, key, "another call holds it or is queued for it")
}

/// A nested call can rest on the enclosing lease only if that keeps out everyone it must.
fn check_reentry(outer: Mode, inner: Mode) -> Result<(), String> {
    match (outer, inner) {
        (Mode::Write, _) | (Mode::Read, Mode::Read) => Ok(()),
        (Mode::Permits(held), Mode::Permits(asked)) if held <= asked => Ok(()),
        _ => Err(format!(
            "a call that holds this key as {outer:?} cannot upgrade to {inner:?}, which could \
             deadlock; take the write lock in the outer call"
        )),
    }
}
