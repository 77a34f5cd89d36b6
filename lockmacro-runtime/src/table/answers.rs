//! What the store's answers and pushes mean for a claim.

use std::borrow::Cow;
use std::mem::{replace, take};

use super::claim::{Flight, State};
use super::serve::Verdict;
use super::{Item, Table};
use crate::clock::{MILLI, SECOND, Time};
use crate::observe::Incident;
use crate::store::{Failure, Outcome, Token};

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
        let Some(flight) = self.claim(token).and_then(|claim| claim.flight.take()) else {
            return;
        };
        self.mark(Item::Slot(index));
        let slot = &mut self.slots[index];
        let position = slot.find_claim(token).expect("found above");
        if let Outcome::Failed(failure) = outcome {
            return self.failed(index, position, flight, failure);
        }
        // A leave can succeed while every take fails, which must not reset the pause.
        if slot.waiters.is_empty() || matches!(flight, Flight::Ask(_)) {
            slot.trouble = None;
        }
        let claim = &mut slot.claims[position];
        claim.is_reported = false;
        let Flight::Ask(asked) = flight else {
            // The store counts a grace from when it heard of it.
            if let Flight::Leave { keep: keep @ 1.. } = flight
                && claim.keep_until <= self.graces_end
            {
                self.graces_end = self.graces_end.max(now + keep + 3 * MILLI);
            }
            let releasers = take(&mut claim.releasers);
            if !claim.left(now) {
                slot.remove_claim(position);
            }
            return self.released(releasers);
        };
        match (outcome, claim.state) {
            (_, State::Lost | State::Leaving | State::Left) => {}
            (Outcome::Granted { fence }, _) => {
                slot.poll_at = 0;
                claim.granted(asked, fence, now);
                for nth in 0..claim.holders.len() {
                    self.mark(Item::Call(self.slots[index].claims[position].holders[nth]));
                }
            }
            // The push that followed this answer overtook it.
            (Outcome::Queued { .. }, State::Held) => {}
            (Outcome::Queued { ask_again_in }, _) => claim.queued(asked, now + ask_again_in),
            (_, State::Held) => {
                let reason = "its key was removed, or the store restarted";
                self.lose_claim(index, position, reason.into());
            }
            (outcome, _) => {
                let mode = claim.terms.mode;
                let releasers = slot.remove_claim(position);
                if matches!(outcome, Outcome::Busy) {
                    // With leave to queue, only a foreign client's key is refused.
                    let is_foreign = asked.may_queue;
                    slot.poll_at = if is_foreign { now + FOREIGN_POLL } else { 0 };
                    let (serial, mode) = (token.serial, (!is_foreign).then_some(mode));
                    slot.verdict = Some(Verdict { serial, mode });
                }
                self.released(releasers);
            }
        }
    }

    #[cold]
    fn failed(&mut self, index: usize, position: usize, flight: Flight, failure: Failure) {
        let (now, slot) = (self.now, &mut self.slots[index]);
        let claim = &mut slot.claims[position];
        let (state, error) = (claim.state, failure.about(slot.key.clone()));

        let is_awaited = !slot.waiters.is_empty() || !claim.releasers.is_empty();
        let longest = if is_awaited { URGENT_RETRY } else { SECOND };
        let pause = slot
            .trouble
            .as_ref()
            .map_or(FIRST_RETRY, |trouble| 2 * trouble.pause);
        let pause = pause.min(longest).min(claim.terms.ttl / 10);

        // A renewal that fails after the body is over no longer matters.
        let is_current = matches!(flight, Flight::Leave { .. }) == claim.is_leaving();
        if claim.used && is_current && !failure.is_routine && !replace(&mut claim.is_reported, true)
        {
            self.effects.incidents.push(match flight {
                Flight::Leave { .. } => Incident::ReleaseFailed(error.clone()),
                Flight::Ask(_) => Incident::RenewalFailed(error.clone()),
            });
        }
        // Nobody waits for the leave of what may not exist, or for one that is refused.
        let is_hopeless = failure.is_final || state == State::Taking;
        let releasers = is_hopeless.then(|| take(&mut claim.releasers));
        match state {
            State::Taking if failure.may_have_run => claim.leave_in_doubt(now),
            State::Taking => drop(slot.remove_claim(position)),
            _ => claim.due = now,
        }
        let refuses_waiters = failure.is_final && state != State::Held;
        let retry_at = now + pause;
        slot.trouble = Some(Box::new(Trouble {
            failure,
            retry_at,
            pause,
        }));
        self.released(releasers.unwrap_or_default());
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

    #[cold]
    pub(super) fn expire(&mut self, index: usize, position: usize) {
        let reason = match &self.slots[index].trouble {
            Some(trouble) => format!("it could not be renewed: {}", trouble.failure.message).into(),
            None => "it was not renewed in time: the store or this process stalled".into(),
        };
        self.lose_claim(index, position, reason);
    }

    #[cold]
    fn lose_claim(&mut self, index: usize, position: usize, reason: Cow<'static, str>) {
        let slot = &mut self.slots[index];
        let (key, claim) = (slot.key.clone(), &mut slot.claims[position]);
        claim.state = State::Lost;
        for holder in claim.holders.clone() {
            self.lose(holder, key.clone(), reason.clone());
        }
    }
}
