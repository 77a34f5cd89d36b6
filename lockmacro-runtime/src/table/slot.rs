//! One key in this process: its queue of calls, and the claims that serve them.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use smallvec::SmallVec;

use super::answers::Trouble;
use super::call::{CallId, Place};
use super::claim::{Claim, State};
use super::{Agenda, Item, Table};
use crate::Mode;
use crate::clock::{NEVER, Time};
use crate::mode::Company;
use crate::store::{Key, Op, Token, Verb};

pub(super) struct Slot {
    pub key: Key,
    /// Set where the slot orders the calls nested in one holder. Its claims then exist only here.
    parent: Option<CallId>,
    hash: u64,
    /// Oldest call first.
    pub waiters: VecDeque<Waiter>,
    /// How many of the waiters are not patient.
    impatient: usize,
    /// Oldest first. At most one is pending.
    pub claims: SmallVec<[Claim; 1]>,
    pub trouble: Option<Box<Trouble>>,
    /// While a foreign client holds the key, when to look again.
    pub poll_at: Time,
    pub agenda: Agenda,
}

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub call: CallId,
    /// Which of the call's wants this is.
    position: usize,
    pub arrived: u64,
    /// One that is not patient waits only to learn whether the key is free.
    patient: bool,
}

impl Slot {
    fn find_waiter(&self, serial: u64) -> Result<usize, usize> {
        self.waiters
            .binary_search_by_key(&serial, |waiter| waiter.call.serial)
    }

    pub fn find_claim(&self, token: Token) -> Option<usize> {
        let serial = |claim: &Claim| claim.token.serial;
        self.claims.binary_search_by_key(&token.serial, serial).ok()
    }

    /// Removes a waiter, and returns the pending claim if that leaves it with nobody to serve.
    pub fn dequeue(&mut self, serial: u64) -> Option<&mut Claim> {
        let waiter = self.waiters.remove(self.find_waiter(serial).ok()?)?;
        self.impatient -= usize::from(!waiter.patient);
        let claim = self.claims.last_mut()?;
        (claim.is_pending() && self.waiters.is_empty()).then_some(claim)
    }

    /// Removes a holder, and returns its claim if it was the last.
    pub fn detach(&mut self, token: Token, call: usize) -> Option<&mut Claim> {
        let position = self.find_claim(token)?;
        let claim = &mut self.claims[position];
        claim.holders.retain(|holder| *holder != call);
        claim.holders.is_empty().then_some(claim)
    }

    pub fn stop_waiting(&mut self, serial: u64) {
        if let Ok(position) = self.find_waiter(serial) {
            let was_patient = std::mem::take(&mut self.waiters[position].patient);
            self.impatient += usize::from(was_patient);
        }
    }

    pub fn is_released(&self) -> bool {
        self.claims.iter().all(|claim| claim.state == State::Left)
    }

    fn company(&self) -> Company {
        let holds = |claim: &&Claim| claim.state == State::Held;
        Company::of(
            self.claims
                .iter()
                .filter(holds)
                .map(|claim| claim.terms.mode),
        )
    }

    fn retry_at(&self) -> Time {
        self.trouble.as_ref().map_or(0, |trouble| trouble.retry_at)
    }

    fn op(&self, token: Token, verb: Verb) -> Op {
        Op::new(self.key.clone(), self.hash, token, verb)
    }
}

impl Table {
    pub(super) fn claim(&mut self, token: Token) -> Option<&mut Claim> {
        let slot = self.slots.get_mut(token.slot)?;
        let position = slot.find_claim(token)?;
        Some(&mut slot.claims[position])
    }

    pub(super) fn enqueue(&mut self, index: usize, position: usize, patient: bool) {
        let arrived = self.serial();
        let call = &mut self.calls[index];
        let (want, serial) = (&mut call.wants[position], call.serial);
        let hash = self
            .hasher
            .hash_one((&want.key, want.parent.map(|id| id.serial)));
        let is_same = |slot: &Slot| slot.key == want.key && slot.parent == want.parent;
        let entry = self.slots_by_key.entry(
            hash,
            |slot| is_same(&self.slots[*slot]),
            |slot| self.slots[*slot].hash,
        );
        let new_slot = || Slot {
            key: want.key.clone(),
            parent: want.parent,
            hash,
            waiters: VecDeque::with_capacity(1),
            impatient: 0,
            claims: SmallVec::new(),
            trouble: None,
            poll_at: 0,
            agenda: Agenda::EMPTY,
        };
        let slot_index = *entry.or_insert_with(|| self.slots.insert(new_slot())).get();
        want.place = Place::Queued { slot: slot_index };
        call.pending += 1;

        let slot = &mut self.slots[slot_index];
        let waiter = Waiter {
            call: CallId { index, serial },
            position,
            arrived,
            patient,
        };
        match slot.waiters.back() {
            Some(last) if last.call.serial > serial => {
                let (Ok(place) | Err(place)) = slot.find_waiter(serial);
                slot.waiters.insert(place, waiter);
            }
            _ => slot.waiters.push_back(waiter),
        }
        slot.impatient += usize::from(!patient);
        if let Some(trouble) = &mut slot.trouble {
            trouble.hurry(self.now);
        }
        self.mark(Item::Slot(slot_index));
    }

    pub(super) fn review_slot(&mut self, index: usize) -> Time {
        let next = if self.slots[index].parent.is_some() {
            self.serve_nested(index);
            NEVER
        } else {
            self.serve(index);
            self.refuse_the_blocked(index);
            self.drop_unwanted_claim(index);
            self.follow_up(index).min(self.open_claim(index))
        };
        let slot = &self.slots[index];
        if slot.waiters.is_empty() && slot.claims.is_empty() {
            let slot = self.slots.remove(index);
            self.unschedule(Item::Slot(index), slot.agenda.timer);
            if let Ok(entry) = self
                .slots_by_key
                .find_entry(slot.hash, |other| *other == index)
            {
                entry.remove();
            }
        }
        next
    }

    /// Ends leases that ran out, hands the others to waiters, and leaves those that nobody holds.
    fn serve(&mut self, index: usize) {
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
                let releaser = claim.releaser.take();
                self.released(releaser);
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
        slot.impatient -= usize::from(!waiter.patient);
        let (claim, call) = (
            &mut slot.claims[position],
            &mut self.calls[waiter.call.index],
        );
        claim.attach(waiter.call.index);
        call.wants[waiter.position].place = Place::Holding(claim.token);
        call.pending -= 1;
        self.mark(Item::Call(waiter.call.index));
    }

    fn serve_nested(&mut self, index: usize) {
        while let claims = &mut self.slots[index].claims
            && let Some(position) = claims.iter().position(|claim| claim.holders.is_empty())
        {
            let releaser = claims.remove(position).releaser;
            self.released(releaser);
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

    /// Answers Busy without asking the store, but only on good evidence, so never in an outage.
    fn refuse_the_blocked(&mut self, index: usize) {
        let slot = &self.slots[index];
        if slot.impatient > 0 {
            let is_queued = |claim: &Claim| claim.state == State::Queued && claim.flight.is_none();
            let is_queued = slot.trouble.is_none() && slot.claims.last().is_some_and(is_queued);
            let company = slot.company();
            if is_queued || !company.admits(Mode::Write) {
                self.refuse_impatient(index, |_, mode| is_queued || !company.admits(mode));
            }
        }
    }

    pub(super) fn refuse_impatient(
        &mut self,
        index: usize,
        is_busy: impl Fn(&Waiter, Mode) -> bool,
    ) {
        let slot = &self.slots[index];
        let impatient = slot.waiters.iter().rev().filter(|waiter| !waiter.patient);
        let refused: SmallVec<[Waiter; 4]> = impatient
            .take(slot.impatient)
            .filter(|waiter| is_busy(waiter, self.calls[waiter.call.index].terms.mode))
            .copied()
            .collect();
        for waiter in refused.iter().rev() {
            self.refuse(waiter.call.index, waiter.position);
        }
    }

    /// Gives up a place in the store's queue that the first waiter cannot use.
    fn drop_unwanted_claim(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let Some(claim) = slot
            .claims
            .last_mut()
            .filter(|claim| claim.state == State::Queued)
        else {
            return;
        };
        match slot.waiters.front() {
            Some(front) if self.calls[front.call.index].terms == claim.terms => {
                let releaser = claim.releaser.take();
                self.released(releaser);
            }
            // It is refused, or the claim dropped, when the answer is in.
            Some(_) if claim.flight.is_some() => {}
            _ => claim.leave(self.now),
        }
    }

    /// Sends the renewals and leaves that are due, and returns when the next one is.
    fn follow_up(&mut self, index: usize) -> Time {
        let (now, mut next) = (self.now, NEVER);
        let has_lapsed = |claim: &Claim| claim.is_leaving() && claim.deadline <= now;
        while let Some(position) = self.slots[index].claims.iter().position(has_lapsed) {
            let releaser = self.slots[index].claims.remove(position).releaser;
            self.released(releaser);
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

    /// Asks the store on behalf of the first waiter, or returns when to consider that again.
    fn open_claim(&mut self, index: usize) -> Time {
        let slot = &self.slots[index];
        let Some(&front) = slot.waiters.front() else {
            return NEVER;
        };
        let terms = self.calls[front.call.index].terms;
        let comes_first = |claim: &Claim| match claim.state {
            State::Taking | State::Queued | State::Lost => true,
            // Asking only after our writer is done makes processes take turns.
            State::Held => claim.terms.mode == Mode::Write,
            // A take that overtook our own leave would be refused for no reason.
            State::Leaving => {
                let both_read = claim.terms.mode == Mode::Read && terms.mode == Mode::Read;
                slot.trouble.is_some() || slot.impatient > 0 && !both_read
            }
            State::Left => false,
        };
        if slot.claims.iter().any(comes_first) {
            return NEVER;
        }
        let poll_at = if slot.impatient == 0 { slot.poll_at } else { 0 };
        let not_before = poll_at.max(slot.retry_at());
        if self.now < not_before {
            return not_before;
        }
        let token = Token {
            slot: index,
            serial: self.serial(),
        };
        let mut claim = Claim::new(token, terms, State::Taking);
        let slot = &mut self.slots[index];
        self.effects
            .ops
            .push(slot.op(token, claim.take(front.patient, self.now)));
        slot.claims.push(claim);
        NEVER
    }
}
