//! What the store's answers and pushes mean for a claim.

use std::borrow::Cow;

use super::claim::{Flight, State};
use super::serve::Verdict;
use super::{Item, Table};
use crate::clock::{MILLI, SECOND, Time};
use crate::observe::Incident;
use crate::store::{Failure, Outcome, Token, Verb};

/// How often to look whether a foreign client, which sends no push, has let go.
const FOREIGN_POLL: Time = 40 * MILLI;
const FIRST_RETRY: Time = 5 * MILLI;
/// The longest pause between attempts while a caller waits for them.
const URGENT_RETRY: Time = 100 * MILLI;

/// A run of failed requests for one key. Any answer ends it.
pub(super) struct Trouble {
    pub failure: Failure,
    pub retry_at: Time,
    pause: Time,
}

impl Trouble {
    pub fn hurry(&mut self, now: Time) {
        self.retry_at = self.retry_at.min(now + URGENT_RETRY);
    }
}

impl Table {
    pub fn answer(&mut self, token: Token, outcome: Outcome) {
        let (now, index) = (self.now, token.slot);
        let Some(Flight { sent, verb }) = self.claim(token).and_then(|claim| claim.flight.take())
        else {
            return;
        };
        self.mark(Item::Slot(index));
        let slot = &mut self.slots[index];
        let position = slot.find_claim(token).expect("found above");
        if let Outcome::Failed(failure) = outcome {
            return self.failed(index, position, verb, failure);
        }
        // A leave can succeed while every take fails, which must not reset the pause.
        if slot.waiters.is_empty() || !matches!(verb, Verb::Leave { .. }) {
            slot.trouble = None;
        }
        let claim = &mut slot.claims[position];
        claim.reported = None;
        let (Verb::Take(ask) | Verb::Renew(ask)) = verb else {
            // The store counts a grace from when it heard of it.
            if let Verb::Leave {
                keep: keep @ 1.., ..
            } = verb
                && claim.keep_until <= self.graces_end
            {
                self.graces_end = self.graces_end.max(now + keep + 3 * MILLI);
            }
            let releaser = claim.releaser.take();
            if !claim.left(now) {
                slot.claims.remove(position);
            }
            return self.released(releaser);
        };
        match (outcome, claim.state) {
            (_, State::Lost | State::Leaving | State::Left) => {}
            (Outcome::Granted { fence }, _) => {
                slot.poll_at = 0;
                claim.granted(sent, ask, fence, now);
                for holder in claim.holders.clone() {
                    self.mark(Item::Call(holder));
                }
            }
            // The push that followed this answer overtook it.
            (Outcome::Queued { .. }, State::Held) => {}
            (Outcome::Queued { ask_again_in }, _) => claim.queued(sent, ask, now + ask_again_in),
            (_, State::Held) => {
                let reason = "its key was removed, or the store restarted";
                self.lose_claim(index, position, reason.into());
            }
            (outcome, _) => {
                let releaser = slot.claims.remove(position).releaser;
                if matches!(outcome, Outcome::Busy) {
                    // With leave to queue, only a foreign client's key is refused.
                    let is_foreign = ask.place > 0;
                    slot.poll_at = if is_foreign { now + FOREIGN_POLL } else { 0 };
                    let (serial, mode) = (token.serial, (!is_foreign).then_some(ask.mode));
                    slot.verdict = Some(Verdict { serial, mode });
                }
                self.released(releaser);
            }
        }
    }

    fn failed(&mut self, index: usize, position: usize, verb: Verb, failure: Failure) {
        let (now, slot) = (self.now, &mut self.slots[index]);
        let claim = &mut slot.claims[position];
        let (state, error) = (claim.state, failure.about(slot.key.clone()));

        let is_awaited = !slot.waiters.is_empty() || claim.releaser.is_some();
        let longest = if is_awaited { URGENT_RETRY } else { SECOND };
        let pause = slot
            .trouble
            .as_ref()
            .map_or(FIRST_RETRY, |trouble| 2 * trouble.pause);
        let pause = pause.min(longest).min(claim.terms.ttl / 10);

        let request = std::mem::discriminant(&verb);
        if claim.used && !failure.is_routine && claim.reported.replace(request) != Some(request) {
            self.effects.incidents.push(match verb {
                Verb::Leave { .. } => Incident::ReleaseFailed(error.clone()),
                _ => Incident::RenewalFailed(error.clone()),
            });
        }
        // Nobody waits for the leave of what may not exist, or for one that is refused.
        let is_hopeless = failure.is_final || state == State::Taking;
        let releaser = claim.releaser.take_if(|_| is_hopeless);
        match state {
            State::Taking if failure.may_have_run => claim.leave_in_doubt(now),
            State::Taking => drop(slot.claims.remove(position)),
            _ => claim.due = now,
        }
        let refuses_waiters = failure.is_final && state != State::Held;
        let retry_at = now + pause;
        slot.trouble = Some(Box::new(Trouble {
            failure,
            retry_at,
            pause,
        }));
        self.released(releaser);
        while refuses_waiters && let Some(waiter) = self.slots[index].waiters.front() {
            self.fail(waiter.call.index, error.clone());
        }
    }

    /// The store admitted a claim, or without a fence, asks it to look at its entry.
    pub fn push(&mut self, token: Token, fence: Option<i64>) {
        let now = self.now;
        if let Some(claim) = self.claim(token) {
            claim.pushed(fence, now);
            self.mark(Item::Slot(token.slot));
        }
    }

    /// The store may have restarted or dropped pushes: every claim asks again.
    pub fn recheck(&mut self) {
        let slots: Vec<usize> = self.slots.iter().map(|(index, _)| index).collect();
        for index in slots {
            let slot = &mut self.slots[index];
            slot.claims
                .iter_mut()
                .for_each(|claim| claim.hurry(self.now));
            if let Some(trouble) = &mut slot.trouble {
                (trouble.retry_at, trouble.pause) = (self.now, FIRST_RETRY);
            }
            self.mark(Item::Slot(index));
        }
    }

    pub(super) fn expire(&mut self, index: usize, position: usize) {
        let reason = match &self.slots[index].trouble {
            Some(trouble) => format!("it could not be renewed: {}", trouble.failure.message).into(),
            None => "it was not renewed in time: the store or this process stalled".into(),
        };
        self.lose_claim(index, position, reason);
    }

    fn lose_claim(&mut self, index: usize, position: usize, reason: Cow<'static, str>) {
        let slot = &mut self.slots[index];
        let (key, claim) = (slot.key.clone(), &mut slot.claims[position]);
        claim.state = State::Lost;
        for holder in claim.holders.clone() {
            self.lose(holder, key.clone(), reason.clone());
        }
    }
}
