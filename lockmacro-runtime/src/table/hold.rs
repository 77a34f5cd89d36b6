//! A call from the start of its body to its end.

use std::borrow::Cow;

use super::call::{CallId, PARENT_ENDED, Phase, Place};
use super::{Item, Table};
use crate::clock::{MILLI, NEVER, Time};
use crate::observe::Incident;
use crate::store::Key;
use crate::{LockError, LockErrorKind};

/// How long a holder that was told of a loss keeps this process's next holder waiting.
const TIME_TO_STOP: Time = 10 * MILLI;

impl Table {
    /// Publishes the call's deadline: the earliest among its keys and `max_hold`.
    pub(super) fn review_running(&mut self, index: usize, end: Time) -> Time {
        let mut deadline = end;
        for position in 0..self.calls[index].wants.len() {
            let want = &self.calls[index].wants[position];
            let until = match (want.parent, want.place) {
                (Some(parent), _) => self.running(parent).map(|call| call.signal.deadline()),
                (None, Place::Holding(token)) => self.claim(token).map(|claim| claim.deadline),
                (None, _) => None,
            };
            let Some(until) = until else {
                let key = self.calls[index].wants[position].key.clone();
                self.lose(index, key, PARENT_ENDED.into());
                return NEVER;
            };
            deadline = deadline.min(until);
        }
        if end <= self.now {
            let key = self.calls[index].wants[0].key.clone();
            self.lose(index, key, "the body ran past `max_hold`".into());
            return NEVER;
        }
        self.calls[index].signal.hold_until(deadline);
        self.mark_nested(index);
        end
    }

    /// The call no longer has `key`. One that has not started yet asks again.
    #[cold]
    pub(super) fn lose(&mut self, index: usize, key: Key, reason: Cow<'static, str>) {
        let call = &mut self.calls[index];
        match call.phase {
            Phase::Acquiring(_) => {
                let position = call.position(&key).unwrap_or(0);
                self.withdraw(index, position);
            }
            Phase::Running { started, .. } => {
                let is_own_lease = call.wants.iter().any(|want| want.parent.is_none());
                let error = LockError::on(LockErrorKind::Lost, key, reason);
                if is_own_lease || call.terms.max_hold < NEVER {
                    let (error, held) = (error.clone(), self.now - started);
                    self.effects.incidents.push(Incident::Lost { error, held });
                }
                let evict_at = self.now + TIME_TO_STOP;
                call.phase = Phase::Lost {
                    error: Box::new(error),
                    evict_at,
                };
                call.signal.end();
                self.wake(index);
                self.mark_nested(index);
            }
            Phase::Lost { .. } | Phase::Ending { .. } => return,
        }
        self.mark(Item::Call(index));
    }

    /// Ends the lease for a reason that only the caller can see.
    pub fn revoke(&mut self, id: CallId, reason: &'static str) {
        let key = self.calls[id.index].wants[0].key.clone();
        self.lose(id.index, key, reason.into());
    }

    /// Moves the end that `max_hold` set. False if the lease is over.
    pub fn extend(&mut self, id: CallId, by: Time) -> bool {
        let Some(Phase::Running { end, .. }) = self.running(id).map(|call| &call.phase) else {
            return false;
        };
        self.set_end(id.index, NEVER.min(end + by));
        true
    }

    pub(super) fn set_end(&mut self, index: usize, new_end: Time) {
        let call = &mut self.calls[index];
        if let Phase::Running { end, .. } = &mut call.phase {
            *end = new_end;
        }
        if call.terms.max_hold < NEVER {
            for position in 0..call.wants.len() {
                let now = self.now;
                if let Place::Holding(token) = self.calls[index].wants[position].place
                    && let Some(claim) = self.claim(token)
                {
                    claim.set_end(new_end, now);
                    self.mark(Item::Slot(token.slot));
                }
            }
        }
        self.mark(Item::Call(index));
    }

    /// The body is over. The call's signal then tells whether it ended inside its lease.
    pub fn finish(&mut self, id: CallId) {
        let error = match self.call(id).map(|call| &call.phase) {
            Some(Phase::Lost { error, .. }) => Some(error.clone()),
            Some(Phase::Acquiring(_) | Phase::Running { .. }) => None,
            Some(Phase::Ending { .. }) | None => return,
        };
        self.end(id.index, error, self.now + self.timeout);
    }

    /// The caller is gone. If its body was running, its keys stay locked for `grace`.
    pub fn abandon(&mut self, id: CallId, grace: Time) {
        if grace > 0 && self.running(id).is_some() {
            let until = self.now + grace;
            for position in 0..self.calls[id.index].wants.len() {
                if let Some(claim) = self.root_claim(id.index, position) {
                    claim.keep_until = claim.keep_until.max(until);
                    self.graces_end = self.graces_end.max(until);
                }
            }
        }
        self.finish(id);
        if self.call(id).is_some() {
            self.remove(id.index);
        }
    }
}
