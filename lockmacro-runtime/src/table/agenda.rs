//! When each call and slot is reviewed: at once if it is marked, else at its timer.

use std::collections::BTreeSet;

use super::Table;
use crate::clock::{MILLI, NEVER, Time};

/// Most calls are over long before their first timer. So a timer further off than this is only
/// flagged, and is filed by the next sweep if it is still wanted.
const SWEEP_AFTER: Time = 200 * MILLI;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Item {
    Slot(usize),
    Call(usize),
    Drains,
    Sweep,
}

/// A timer may fire early, so it is only ever moved forward.
pub(super) struct Agenda {
    timer: Time,
    is_filed: bool,
    is_marked: bool,
}

impl Agenda {
    pub const EMPTY: Agenda = Agenda {
        timer: NEVER,
        is_filed: false,
        is_marked: false,
    };
}

#[derive(Default)]
pub(super) struct Timers {
    filed: BTreeSet<(Time, Item)>,
    /// For each index, whether its slot or call may have a timer to file. Empty if no sweep is due.
    flagged: Vec<bool>,
}

impl Timers {
    pub fn file(&mut self, at: Time, item: Item) {
        self.filed.insert((at, item));
    }

    pub fn cancel(&mut self, item: Item, agenda: &Agenda) {
        if agenda.is_filed {
            self.filed.remove(&(agenda.timer, item));
        }
    }

    fn flag(&mut self, index: usize, now: Time) {
        if self.flagged.is_empty() {
            self.file(now + SWEEP_AFTER, Item::Sweep);
        }
        if self.flagged.len() <= index {
            self.flagged.resize(index + 1, false);
        }
        self.flagged[index] = true;
    }
}

impl Table {
    pub fn catch_up(&mut self, now: Time) {
        self.now = self.now.max(now);
        while self.next_timer() <= self.now
            && let Some((_, item)) = self.timers.filed.pop_first()
        {
            if item == Item::Sweep {
                self.sweep();
            } else if let Some(agenda) = self.agenda(item) {
                (agenda.timer, agenda.is_filed) = (NEVER, false);
                self.mark(item);
            }
        }
        self.settle();
    }

    pub fn next_timer(&self) -> Time {
        self.timers.filed.first().map_or(NEVER, |(at, _)| *at)
    }

    #[cold]
    fn sweep(&mut self) {
        let flagged = std::mem::take(&mut self.timers.flagged);
        for index in (0..flagged.len()).filter(|index| flagged[*index]) {
            for item in [Item::Slot(index), Item::Call(index)] {
                if let Some(agenda) = self.agenda(item).filter(|agenda| agenda.timer < NEVER) {
                    agenda.is_filed = true;
                    let at = agenda.timer;
                    self.timers.file(at, item);
                }
            }
        }
    }

    pub(super) fn settle(&mut self) {
        while let Some(item) = self.marked.pop_front() {
            let Some(agenda) = self.agenda(item) else {
                continue;
            };
            agenda.is_marked = false;
            let (index, next) = match item {
                Item::Slot(index) => (index, self.review_slot(index)),
                Item::Call(index) => (index, self.review_call(index)),
                Item::Drains | Item::Sweep => continue,
            };
            self.schedule(item, index, next);
        }
    }

    fn agenda(&mut self, item: Item) -> Option<&mut Agenda> {
        match item {
            Item::Slot(index) => Some(&mut self.slots.get_mut(index)?.agenda),
            Item::Call(index) => Some(&mut self.calls.get_mut(index)?.agenda),
            Item::Drains | Item::Sweep => None,
        }
    }

    pub(super) fn mark(&mut self, item: Item) {
        if let Some(agenda) = self.agenda(item)
            && !std::mem::replace(&mut agenda.is_marked, true)
        {
            self.marked.push_back(item);
        }
    }

    fn schedule(&mut self, item: Item, index: usize, timer: Time) {
        let is_filed = timer <= self.now + SWEEP_AFTER;
        let Some(agenda) = self.agenda(item).filter(|agenda| timer < agenda.timer) else {
            return;
        };
        let old = std::mem::replace(
            agenda,
            Agenda {
                timer,
                is_filed,
                ..*agenda
            },
        );
        self.timers.cancel(item, &old);
        match is_filed {
            true => self.timers.file(timer, item),
            false => self.timers.flag(index, self.now),
        }
    }
}
