//! The calls that are queued at one slot, oldest call first.

use std::collections::{VecDeque, vec_deque};

use super::call::CallId;
use crate::store::Serial;

/// How many unused lines a table keeps, and how long each may have grown.
const MOST_SPARES: usize = 256;
const LONGEST_SPARE: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Waiter {
    pub call: CallId,
    /// Which of the call's wants this is.
    pub position: usize,
    pub arrived: Serial,
    /// One that is not patient waits only to learn whether the key is free.
    pub patient: bool,
}

/// Boxed, because a slot has no waiters for most of its life.
#[derive(Default)]
pub(super) struct Waiters(Option<Box<Line>>);

#[derive(Default)]
struct Line {
    queue: VecDeque<Waiter>,
    impatient: usize,
}

/// Lines that are not in use, which save each call two allocations.
#[derive(Default)]
pub(super) struct Spares(Vec<Waiters>);

impl Line {
    fn find(&self, call: Serial) -> Result<usize, usize> {
        (self.queue).binary_search_by_key(&call, |waiter| waiter.call.serial)
    }

    fn remove(&mut self, place: usize) -> Option<Waiter> {
        let waiter = self.queue.remove(place)?;
        self.impatient -= usize::from(!waiter.patient);
        Some(waiter)
    }
}

impl Waiters {
    fn queue(&self) -> &VecDeque<Waiter> {
        static NOBODY: VecDeque<Waiter> = VecDeque::new();
        self.0.as_ref().map_or(&NOBODY, |line| &line.queue)
    }

    pub fn is_empty(&self) -> bool {
        self.queue().is_empty()
    }

    pub fn get(&self, place: usize) -> Option<Waiter> {
        self.queue().get(place).copied()
    }

    pub fn front(&self) -> Option<Waiter> {
        self.get(0)
    }

    pub fn iter(&self) -> vec_deque::Iter<'_, Waiter> {
        self.queue().iter()
    }

    /// How many of them are not patient.
    pub fn impatient(&self) -> usize {
        self.0.as_ref().map_or(0, |line| line.impatient)
    }

    pub fn insert(&mut self, waiter: Waiter, spares: &mut Spares) {
        let spare = || spares.0.pop().and_then(|spare| spare.0).unwrap_or_default();
        let line = self.0.get_or_insert_with(spare);
        line.impatient += usize::from(!waiter.patient);
        match line.queue.back() {
            Some(last) if last.call.serial > waiter.call.serial => {
                let (Ok(place) | Err(place)) = line.find(waiter.call.serial);
                line.queue.insert(place, waiter);
            }
            _ => line.queue.push_back(waiter),
        }
    }

    pub fn pop_front(&mut self) -> Option<Waiter> {
        self.0.as_mut()?.remove(0)
    }

    pub fn remove(&mut self, call: Serial) -> Option<Waiter> {
        let line = self.0.as_mut()?;
        line.remove(line.find(call).ok()?)
    }

    pub fn stop_waiting(&mut self, call: Serial) {
        if let Some(line) = &mut self.0
            && let Ok(place) = line.find(call)
        {
            line.impatient += usize::from(std::mem::take(&mut line.queue[place].patient));
        }
    }

    /// Gives up the memory, if nobody waits.
    pub fn trim(&mut self, spares: &mut Spares) {
        if let Some(line) = self.0.take_if(|line| line.queue.is_empty())
            && line.queue.capacity() <= LONGEST_SPARE
            && spares.0.len() < MOST_SPARES
        {
            spares.0.push(Waiters(Some(line)));
        }
    }
}
