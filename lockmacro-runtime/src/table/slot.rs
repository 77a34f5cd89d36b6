//! One key in this process: its queue of calls, and the claims that serve them.

use std::hash::BuildHasher;

use smallvec::SmallVec;

use super::answers::Trouble;
use super::call::{CallId, Place};
use super::claim::{Claim, Releasers, State};
use super::serve::Verdict;
use super::waiters::{Waiter, Waiters};
use super::{Item, Table};
use crate::Mode;
use crate::clock::{NEVER, Time};
use crate::mode::Company;
use crate::store::{Key, Op, Serial, Token, Verb};

pub(super) struct Slot {
    pub key: Key,
    /// Set where the slot orders the calls nested in one holder. Its claims then exist only here.
    pub parent: Option<CallId>,
    hash: u64,
    pub waiters: Waiters,
    /// Oldest first. Those that are pending have the same terms.
    pub claims: SmallVec<[Claim; 1]>,
    pub trouble: Option<Box<Trouble>>,
    pub verdict: Option<Verdict>,
    /// While a foreign client holds the key, when to look again.
    pub poll_at: Time,
    pub is_marked: bool,
}

impl Slot {
    pub fn find_claim(&self, token: Token) -> Option<usize> {
        let serial = |claim: &Claim| claim.token.serial;
        self.claims.binary_search_by_key(&token.serial, serial).ok()
    }

    /// Removes a waiter, and returns a claim if that leaves it with nobody to serve.
    pub fn dequeue(&mut self, serial: Serial) -> Option<&mut Claim> {
        self.waiters.remove(serial)?;
        let claims = self.waiters.is_empty().then_some(&mut self.claims)?;
        // A grant can come in the same batch of answers as the refusal of another key.
        let is_fresh = |claim: &Claim| claim.state == State::Held && !claim.used;
        claims
            .iter_mut()
            .rfind(|claim| claim.is_pending() || is_fresh(claim))
    }

    /// Removes a holder, and returns its claim if it was the last.
    pub fn detach(&mut self, token: Token, call: usize) -> Option<&mut Claim> {
        let position = self.find_claim(token)?;
        let claim = &mut self.claims[position];
        claim.holders.retain(|holder| *holder != call);
        claim.holders.is_empty().then_some(claim)
    }

    pub fn remove_claim(&mut self, position: usize) -> Releasers {
        self.claims.remove(position).releasers
    }

    pub fn is_released(&self) -> bool {
        self.claims.iter().all(|claim| claim.state == State::Left)
    }

    pub fn company(&self) -> Company {
        let holds = |claim: &&Claim| claim.state == State::Held;
        Company::of(
            self.claims
                .iter()
                .filter(holds)
                .map(|claim| claim.terms.mode),
        )
    }

    pub fn retry_at(&self) -> Time {
        self.trouble.as_ref().map_or(0, |trouble| trouble.retry_at)
    }

    pub fn op(&self, token: Token, verb: Verb) -> Op {
        Op::new(self.key.clone(), self.hash, token, verb)
    }
}

fn hash(hasher: &impl BuildHasher, key: &str, parent: Option<CallId>) -> u64 {
    hasher.hash_one(key) ^ parent.map_or(0, |id| hasher.hash_one(id.serial))
}

impl Table {
    /// Whether this process's own holders keep `mode` out of `key`.
    pub(super) fn is_full(&self, key: &str, mode: Mode) -> bool {
        let is_same =
            |slot: &usize| *self.slots[*slot].key == *key && self.slots[*slot].parent.is_none();
        let slot = self
            .slots_by_key
            .find(hash(&self.hasher, key, None), is_same);
        slot.is_some_and(|slot| !self.slots[*slot].company().admits(mode))
    }

    pub(super) fn claim(&mut self, token: Token) -> Option<&mut Claim> {
        let slot = self.slots.get_mut(token.slot)?;
        let position = slot.find_claim(token)?;
        Some(&mut slot.claims[position])
    }

    pub(super) fn enqueue(&mut self, index: usize, position: usize, patient: bool) {
        let arrived = self.serial();
        let call = &mut self.calls[index];
        let (want, serial) = (&mut call.wants[position], call.serial);
        let hash = hash(&self.hasher, &want.key, want.parent);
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
            waiters: Waiters::default(),
            claims: SmallVec::new(),
            trouble: None,
            verdict: None,
            poll_at: 0,
            is_marked: false,
        };
        let slot_index = *entry.or_insert_with(|| self.slots.insert(new_slot())).get();
        want.place = Place::Queued { slot: slot_index };
        call.queued += 1;

        let slot = &mut self.slots[slot_index];
        let waiter = Waiter {
            call: CallId { index, serial },
            position,
            arrived,
            patient,
        };
        slot.waiters.insert(waiter, &mut self.spares);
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
            self.drop_unwanted_claims(index);
            self.follow_up(index).min(self.open_claims(index))
        };
        let slot = &mut self.slots[index];
        slot.waiters.trim(&mut self.spares);
        if !slot.waiters.is_empty() || !slot.claims.is_empty() {
            return next;
        }
        let is_this = |other: &usize| *other == index;
        if let Ok(entry) = self.slots_by_key.find_entry(slot.hash, is_this) {
            entry.remove();
        }
        self.slots.remove(index);
        self.timers.cancel(Item::Slot(index));
        NEVER
    }
}
