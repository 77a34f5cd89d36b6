//! What a slot asks of the store.

use super::Table;
use super::call::Terms;
use super::claim::{Claim, State};
use crate::Mode;
use crate::clock::{NEVER, Time};
use crate::store::Token;

/// The most takes in flight or queued for one key. Each costs the store a pass over its entries.
const MOST_PENDING: usize = 32;

impl Table {
    /// How many of the first `most` waiters in a row have these terms.
    fn leading(&self, index: usize, terms: &Terms, most: usize) -> usize {
        let waiters = self.slots[index].waiters.iter().take(most);
        waiters
            .take_while(|waiter| self.calls[waiter.call.index].terms == *terms)
            .count()
    }

    /// Gives up the places in the store's queue that the first waiters cannot use.
    pub(super) fn drop_unwanted_claims(&mut self, index: usize) {
        let mut pending = 0;
        for position in 0..self.slots[index].claims.len() {
            let claim = &self.slots[index].claims[position];
            pending += usize::from(claim.is_pending());
            if claim.state != State::Queued {
                continue;
            }
            let is_wanted = self.leading(index, &claim.terms, pending) == pending;
            let slot = &mut self.slots[index];
            let claim = &mut slot.claims[position];
            if is_wanted {
                let releasers = std::mem::take(&mut claim.releasers);
                self.released(releasers);
            // An answer on its way may refuse the waiter that is in the way.
            } else if claim.flight.is_none() || slot.waiters.is_empty() {
                claim.leave(self.now);
            }
        }
    }

    /// Sends the renewals and leaves that are due, and returns when the next one is.
    pub(super) fn follow_up(&mut self, index: usize) -> Time {
        let (now, mut next) = (self.now, NEVER);
        let has_lapsed = |claim: &Claim| claim.is_leaving() && claim.deadline <= now;
        while let Some(position) = self.slots[index].claims.iter().position(has_lapsed) {
            let releasers = self.slots[index].remove_claim(position);
            self.released(releasers);
        }
        let slot = &mut self.slots[index];
        let retry_at = slot.retry_at();
        for position in 0..slot.claims.len() {
            let claim = &mut slot.claims[position];
            if claim.state == State::Held || claim.is_leaving() {
                next = next.min(claim.deadline);
            }
            if claim.flight.is_some() || claim.state == State::Lost {
                continue;
            }
            let due = claim.due.max(retry_at);
            if now < due {
                next = next.min(due);
            } else {
                let (token, verb) = (claim.token, claim.follow_up(now));
                self.effects.ops.push(slot.op(token, verb));
            }
        }
        next
    }

    /// Asks the store on behalf of the first waiters, or returns when to consider that again.
    pub(super) fn open_claims(&mut self, index: usize) -> Time {
        let slot = &self.slots[index];
        let Some(front) = slot.waiters.front().filter(|_| slot.verdict.is_none()) else {
            return NEVER;
        };
        let terms = self.calls[front.call.index].terms;
        let comes_first = |claim: &Claim| match claim.state {
            State::Taking | State::Queued => claim.terms != terms,
            State::Lost => true,
            // Asking only after our writer is done makes processes take turns.
            State::Held => claim.terms.mode == Mode::Write,
            // A take that overtook our own leave would be refused for no reason.
            State::Leaving => {
                let both_read = claim.terms.mode == Mode::Read && terms.mode == Mode::Read;
                slot.trouble.is_some() || slot.waiters.impatient() > 0 && !both_read
            }
            State::Left => false,
        };
        if slot.claims.iter().any(comes_first) {
            return NEVER;
        }
        let poll_at = if slot.waiters.impatient() == 0 {
            slot.poll_at
        } else {
            0
        };
        let not_before = poll_at.max(slot.retry_at());
        if self.now < not_before {
            return not_before;
        }
        let shares_one_claim = terms.mode == Mode::Read && terms.is_plain();
        let is_probing = slot.trouble.is_some() || slot.poll_at > 0;
        let room = match shares_one_claim || is_probing {
            true => 1,
            false => slot.company().room(terms.mode).clamp(1, MOST_PENDING),
        };
        let pending = slot
            .claims
            .iter()
            .filter(|claim| claim.is_pending())
            .count();
        for place in pending..self.leading(index, &terms, room) {
            let token = Token {
                slot: index,
                serial: self.serial(),
            };
            let (mut claim, slot) = (
                Claim::new(token, terms, State::Taking),
                &mut self.slots[index],
            );
            let waiter = slot.waiters.get(place).expect("it was counted");
            claim.wants_fence = self.calls[waiter.call.index].is_fenced;
            let take = claim.take(waiter.patient, self.now);
            self.effects.ops.push(slot.op(token, take));
            slot.claims.push(claim);
        }
        NEVER
    }
}
