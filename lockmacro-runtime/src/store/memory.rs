//! The store of `memory://`: the lists of `lock.lua`, in a map.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::{Answers, Ask, FENCES_PER_GRANT, Failure, HOST, Key, Op, Ops, Outcome, Token, Verb};
use crate::clock::{NEVER, Time};
use crate::engine::Engine;
use crate::mode::Company;
use crate::settings::Settings;
use crate::{Holder, LockErrorKind, LockStatus, Mode};

pub struct Memory {
    world: Arc<Mutex<World<Owner>>>,
    owner: Owner,
    settings: Arc<Settings>,
    is_out: AtomicBool,
}

#[derive(Clone)]
struct Owner(Weak<Engine>);

impl PartialEq for Owner {
    fn eq(&self, other: &Owner) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Memory {
    pub fn new(engine: Weak<Engine>, settings: Arc<Settings>, is_private: bool) -> Memory {
        static SHARED: LazyLock<Arc<Mutex<World<Owner>>>> = LazyLock::new(Arc::default);
        Memory {
            world: if is_private {
                Arc::default()
            } else {
                SHARED.clone()
            },
            owner: Owner(engine),
            settings,
            is_out: AtomicBool::new(false),
        }
    }

    /// Returns whether that was a change.
    pub fn set_outage(&self, is_out: bool) -> bool {
        self.is_out.swap(is_out, Ordering::Relaxed) != is_out
    }

    pub fn submit(&self, engine: &Arc<Engine>, ops: Ops) {
        let (mut answers, mut pushes) = (Answers::new(), Vec::new());
        let mut world = self.world.lock();
        let now = engine.now();
        for mut op in ops {
            let outcome = if self.is_out.load(Ordering::Relaxed) {
                let message = "the memory store is simulating an outage";
                Outcome::Failed(Failure::refusal(LockErrorKind::Unavailable, message))
            } else {
                op.key = self.settings.full_name(&op.key).into();
                world.apply(&self.owner, &op, now, &mut pushes)
            };
            op.conclude(outcome, &mut answers);
        }
        drop(world);
        engine.answer(answers, super::Via::Keeper);
        for Push {
            owner,
            token,
            fence,
        } in pushes
        {
            if let Some(engine) = owner.0.upgrade() {
                engine.push(token, fence);
            }
        }
    }
}

pub struct World<O> {
    lists: HashMap<Key, Vec<Entry<O>>>,
    last_fence: i64,
    /// Expired lists are swept out when the map has grown to this size.
    sweep_at: usize,
}

impl<O> Default for World<O> {
    fn default() -> Self {
        World {
            lists: HashMap::new(),
            last_fence: 0,
            sweep_at: 0,
        }
    }
}

struct Entry<O> {
    owner: O,
    token: Token,
    mode: Mode,
    standing: Standing,
    expires: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Queued,
    Holding,
    Kept,
}

pub struct Push<O> {
    pub owner: O,
    pub token: Token,
    pub fence: Option<i64>,
}

impl<O: Clone> Entry<O> {
    fn push(&self, fence: Option<i64>) -> Push<O> {
        let (owner, token) = (self.owner.clone(), self.token);
        Push {
            owner,
            token,
            fence,
        }
    }
}

impl<O: Clone + PartialEq> World<O> {
    pub fn apply(&mut self, owner: &O, op: &Op, now: Time, pushes: &mut Vec<Push<O>>) -> Outcome {
        self.last_fence += FENCES_PER_GRANT;
        let fence = self.last_fence;
        let list = self.lists.entry(op.key.clone()).or_default();
        list.retain(|entry| now < entry.expires);
        let is_own = |entry: &Entry<O>| entry.token == op.token && entry.owner == *owner;

        let mut outcome = Outcome::Done;
        match op.verb {
            Verb::Take(Ask { mode, .. }) => list.push(Entry {
                owner: owner.clone(),
                token: op.token,
                mode,
                standing: Standing::Queued,
                expires: 0,
            }),
            Verb::Leave { keep: 0, .. } => list.retain(|entry| !is_own(entry)),
            Verb::Leave { keep, .. } => {
                for entry in list.iter_mut().filter(|entry| is_own(entry)) {
                    (entry.standing, entry.expires) = (Standing::Kept, now + keep);
                }
                pushes.extend(list.get(admitted(list)).map(|first| first.push(None)));
            }
            Verb::Force if list.is_empty() => outcome = Outcome::Gone,
            Verb::Force => {
                pushes.extend(list.drain(..admitted(list)).map(|entry| entry.push(None)))
            }
            Verb::Inspect => outcome = Outcome::Status(Box::new(status(list, now))),
            Verb::Renew(_) => {}
        }
        let holders = admitted(list);
        if let Verb::Take(ask) | Verb::Renew(ask) = op.verb {
            outcome = match list.iter().position(is_own) {
                None => Outcome::Gone,
                Some(own) if list[own].standing == Standing::Kept => Outcome::Gone,
                Some(own) if own < holders => {
                    list[own].standing = Standing::Holding;
                    list[own].expires = list[own].expires.max(now + ask.lease);
                    Outcome::Granted {
                        fence: if ask.wants_fence { fence } else { 0 },
                    }
                }
                Some(own) if ask.place > 0 => {
                    list[own].expires = list[own].expires.max(now + ask.place);
                    let first_expiry = list[..own].iter().map(|entry| entry.expires).min();
                    let ask_again_in = first_expiry.unwrap_or(NEVER) - now;
                    Outcome::Queued { ask_again_in }
                }
                Some(own) => {
                    list.remove(own);
                    Outcome::Busy
                }
            };
        }
        for entry in &mut list[..holders] {
            if entry.standing == Standing::Queued {
                entry.standing = Standing::Holding;
                pushes.push(entry.push(Some(fence)));
            }
        }
        if list.is_empty() {
            self.lists.remove(&op.key);
        } else if self.lists.len() >= self.sweep_at {
            self.lists
                .retain(|_, list| list.iter().any(|entry| now < entry.expires));
            self.sweep_at = 2 * self.lists.len() + 64;
        }
        outcome
    }
}

/// How many entries at the head of the list hold the key.
fn admitted<O>(list: &[Entry<O>]) -> usize {
    let mut company = Company::NOBODY;
    let joins = |entry: &&Entry<O>| {
        let admits = company.admits(entry.mode);
        company = company.with(entry.mode);
        admits
    };
    list.iter().take_while(joins).count()
}

fn status<O>(list: &[Entry<O>], now: Time) -> LockStatus {
    let describe = |entry: &Entry<O>| Holder {
        host: HOST.clone(),
        pid: std::process::id(),
        mode: entry.mode,
        time_left: Duration::from_nanos(entry.expires - now),
    };
    let (holders, waiters) = list.split_at(admitted(list));
    LockStatus {
        holders: holders.iter().map(describe).collect(),
        waiters: waiters.iter().map(describe).collect(),
        foreign: None,
    }
}
