//! When each body ran, and what that says about the lock.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

/// One body's stay under one key.
#[derive(Serialize, Deserialize)]
pub struct Stay {
    pub key: u32,
    pub process: u16,
    pub exclusive: bool,
    pub entered: u64,
    pub left: u64,
}

pub struct History(Vec<Stay>);

impl History {
    pub fn new(mut stays: Vec<Stay>) -> Self {
        stays.sort_unstable_by_key(|stay| (stay.key, stay.entered));
        Self(stays)
    }

    /// Counts the bodies that entered when they should have waited.
    pub fn overlaps(&self, most_sharers: usize) -> u64 {
        let mut overlaps = 0;
        for stays in self.by_key() {
            let mut inside = BinaryHeap::new();
            let mut exclusive_until = 0;
            for stay in stays {
                while inside
                    .peek()
                    .is_some_and(|&Reverse(left)| left <= stay.entered)
                {
                    inside.pop();
                }
                let room = if stay.exclusive { 1 } else { most_sharers };
                overlaps += u64::from(inside.len() >= room || stay.entered < exclusive_until);
                inside.push(Reverse(stay.left));
                if stay.exclusive {
                    exclusive_until = exclusive_until.max(stay.left);
                }
            }
        }
        overlaps
    }

    /// The times from the end of one process's body to the start of another's.
    pub fn hand_off_gaps(&self) -> Vec<u64> {
        self.by_key()
            .flat_map(|stays| stays.windows(2))
            .filter(|pair| pair[0].process != pair[1].process)
            .map(|pair| pair[1].entered.saturating_sub(pair[0].left))
            .collect()
    }

    pub fn mean_stay(&self) -> f64 {
        let total: u64 = self.0.iter().map(|stay| stay.left - stay.entered).sum();
        total as f64 / self.0.len() as f64
    }

    fn by_key(&self) -> impl Iterator<Item = &[Stay]> {
        self.0.chunk_by(|one, next| one.key == next.key)
    }
}
