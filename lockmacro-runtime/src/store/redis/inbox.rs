//! The ops that wait for a pipe's next batch.

use std::collections::VecDeque;

use super::batch::CAPACITY;
use crate::store::Ops;

/// From this many callers at once, sending their ops together is faster than each sending its own.
const CROWD: usize = 5;

#[derive(Default)]
pub struct Inbox {
    pub is_open: bool,
    /// Oldest first. All but the last are full.
    batches: VecDeque<Ops>,
    /// How often ops were added since a batch was last taken.
    offers: usize,
    is_crowded: bool,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Whether the last batch was one of a crowd's, so that the next one may be too.
    pub fn is_crowded(&self) -> bool {
        self.is_crowded
    }

    /// Whether the next batch is likely to grow if other tasks run first.
    pub fn is_filling(&self) -> bool {
        let has_room = |batch: &Ops| batch.len() < CAPACITY;
        self.is_crowded && self.batches.front().is_some_and(has_room)
    }

    pub fn add(&mut self, ops: Ops) {
        self.offers += 1;
        if self.is_empty() && ops.len() <= CAPACITY {
            return self.batches.push_back(ops);
        }
        for op in ops {
            match self.batches.back_mut() {
                Some(batch) if batch.len() < CAPACITY => {
                    batch.reserve_exact(CAPACITY - batch.len());
                    batch.push(op);
                }
                _ => self.batches.push_back(vec![op]),
            }
        }
    }

    /// The oldest batch, which joins `in_flight` others.
    pub fn take(&mut self, in_flight: usize) -> Option<Ops> {
        if let offers @ 1.. = std::mem::take(&mut self.offers) {
            self.is_crowded = offers + in_flight >= CROWD;
        }
        self.batches.pop_front()
    }

    pub fn close(&mut self) -> VecDeque<Ops> {
        std::mem::take(self).batches
    }
}
