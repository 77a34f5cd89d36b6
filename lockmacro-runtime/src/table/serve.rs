//! Which waiters get a key, and which are told that it is busy.

use smallvec::SmallVec;

use super::call::Place;
use super::claim::{Claim, State};
use super::waiters::Waiter;
use super::{Item, Table};
use crate::Mode;
use crate::store::{Serial, Token};

/// The store's refusal of a take. It holds for every like-minded call that was waiting by then.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub serial: Serial,
    /// `None` where a foreign client holds the key, and so keeps everyone out.
    pub mode: Option<Mode>,
}

impl Table {
    /// Ends leases that ran out, hands the others to waiters, and leaves those that nobody holds.
    pub(super) fn serve(&mut self, index: usize) {
        for position in 0..self.slots[index].claims.len() {
            let claim = &self.slots[index].claims[position];
            if claim.state == State::Held && claim.deadline <= self.now {
                self.expire(index, position);
            }
            while let Some(front) = self.slots[index].waiters.front()
                && let terms = &self.calls[front.call.index].terms
                && self.slots[index].claims[position].serves(terms, front.arrived, self.now)
            {
                self.give_to_front(index, position);
            }
            let claim = &mut self.slots[index].claims[position];
            if !claim.holders.is_empty() {
                let releasers = std::mem::take(&mut claim.releasers);
                self.released(releasers);
            } else if matches!(claim.state, State::Held | State::Lost) {
                claim.leave(self.now);
            }
        }
    }

    fn give_to_front(&mut self, index: usize, position: usize) {
        let slot = &mut self.slots[index];
        let Some(waiter) = slot.waiters.pop_front() else {
            return;
        };
        let (claim, call) = (
            &mut slot.claims[position],
            &mut self.calls[waiter.call.index],
        );
        claim.attach(waiter.call.index);
        call.wants[waiter.position].place = Place::Holding(claim.token);
        call.queued -= 1;
        self.mark(Item::Call(waiter.call.index));
    }

    #[inline(never)]
    pub(super) fn serve_nested(&mut self, index: usize) {
        while let claims = &self.slots[index].claims
            && let Some(position) = claims.iter().position(|claim| claim.holders.is_empty())
        {
            let releasers = self.slots[index].remove_claim(position);
            self.released(releasers);
        }
        let parent = self.slots[index].parent.and_then(|id| self.call(id));
        let is_one_permit = parent.is_some_and(|call| matches!(call.terms.mode, Mode::Permits(_)));
        while let Some(front) = self.slots[index].waiters.front() {
            let mut terms = self.calls[front.call.index].terms;
            if is_one_permit {
                terms.mode = Mode::Write;
            }
            if !self.slots[index].company().admits(terms.mode) {
                break;
            }
            let token = Token {
                slot: index,
                serial: self.serial(),
            };
            self.slots[index]
                .claims
                .push(Claim::new(token, terms, State::Held));
            self.give_to_front(index, self.slots[index].claims.len() - 1);
        }
        self.refuse_impatient(index, |_, _| true);
    }

    /// Answers Busy only on good evidence, so never in an outage.
    pub(super) fn refuse_the_blocked(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.waiters.impatient() == 0 {
            slot.verdict = None;
            return;
        }
        // A take that is on its way may yet be granted.
        let is_answered = slot.claims.iter().all(|claim| claim.state != State::Taking);
        let verdict = slot.verdict.take_if(|_| is_answered);
        let is_queued = |claim: &Claim| claim.state == State::Queued && claim.flight.is_none();
        let is_queued = is_answered && slot.trouble.is_none() && slot.claims.iter().any(is_queued);
        let company = slot.company();
        if is_queued || verdict.is_some() || !company.admits(Mode::Write) {
            self.refuse_impatient(index, |waiter, mode| {
                let applies = |verdict: Verdict| {
                    waiter.arrived < verdict.serial
                        && verdict
                            .mode
                            .is_none_or(|refused| mode == refused || mode == Mode::Write)
                };
                is_queued || !company.admits(mode) || verdict.is_some_and(applies)
            });
        }
    }

    fn refuse_impatient(&mut self, index: usize, is_busy: impl Fn(&Waiter, Mode) -> bool) {
        let slot = &self.slots[index];
        // New calls that do not wait are at the back, and those whose wait ran out at the front.
        let mut waiters = slot.waiters.iter();
        let from_both_ends = [true, false]
            .into_iter()
            .cycle()
            .map_while(|at_back| match at_back {
                true => waiters.next_back(),
                false => waiters.next(),
            });
        let mut refused: SmallVec<[Waiter; 4]> = from_both_ends
            .filter(|waiter| !waiter.patient)
            .take(slot.waiters.impatient())
            .filter(|waiter| is_busy(waiter, self.calls[waiter.call.index].terms.mode))
            .copied()
            .collect();
        refused.sort_unstable_by_key(|waiter| waiter.call.serial);
        for waiter in refused {
            self.refuse(waiter.call.index, waiter.position);
        }
    }
}
