//! The ops that wait for a pipe's next batch.

use std::collections::VecDeque;

use super::batch::CAPACITY;
use crate::store::Ops;

#[derive(Default)]
pub struct Inbox {
    pub is_open: bool,
    /// Oldest first. All but the last are full.
    batches: VecDeque<Ops>,
    /// How often ops were added since a batch was last taken.
    offers: usize,
}

impl Inbox {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn has_full_batch(&self) -> bool {
        (self.batches.front()).is_some_and(|batch| batch.len() == CAPACITY)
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

    /// The oldest batch, and whether it is all one caller's.
    pub fn take(&mut self) -> Option<(Ops, bool)> {
        let batch = self.batches.pop_front()?;
        Some((batch, std::mem::take(&mut self.offers) == 1))
    }

    pub fn close(&mut self) -> VecDeque<Ops> {
        std::mem::take(self).batches
    }
}
