//! Joins a table to its store and its clock: locks the table, gives it the time, and carries out
//! its effects once it is unlocked again.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::clock::{NEVER, SECOND, TestClock, Time, real_now};
use crate::keeper;
use crate::settings::{Servers, Settings};
use crate::store::memory::Memory;
use crate::store::redis::Redis;
use crate::store::{Answers, Ops, Store, Token, Via};
use crate::table::{Effects, Signal, Table};

/// tokio's timers stand still through a suspend, so a long sleep could be far too long.
const LONGEST_SLEEP: Time = SECOND;

pub enum Target {
    Redis(Servers),
    SharedMemory,
    PrivateMemory,
}

pub struct Engine {
    pub settings: Arc<Settings>,
    pub store: Store,
    state: Mutex<State>,
    test_clock: Option<TestClock>,
    alarm: Notify,
}

/// On cache lines of its own, apart from what callers only read.
#[repr(align(64))]
struct State {
    table: Table,
    /// When the timekeeper next looks. A call whose timers are later, as most are, does not wake it.
    wakes_at: Time,
    /// Whether the keeper has a task for this engine. That task keeps the engine alive.
    has_timekeeper: bool,
}

impl Engine {
    pub fn new(settings: Settings, target: Target) -> Arc<Engine> {
        let (settings, is_private) = (Arc::new(settings), matches!(target, Target::PrivateMemory));
        Arc::new_cyclic(|engine| Engine {
            store: match target {
                Target::Redis(servers) => {
                    Store::Redis(Redis::new(engine.clone(), settings.clone(), servers))
                }
                _ => Store::Memory(Memory::new(engine.clone(), settings.clone(), is_private)),
            },
            state: Mutex::new(State {
                table: Table::new(settings.timeout),
                wakes_at: NEVER,
                has_timekeeper: false,
            }),
            test_clock: is_private.then(TestClock::default),
            alarm: Notify::new(),
            settings,
        })
    }

    pub fn now(&self) -> Time {
        self.test_clock
            .as_ref()
            .map_or_else(real_now, TestClock::now)
    }

    /// The time for a caller, who may have just moved a paused clock.
    pub fn callers_now(self: &Arc<Engine>) -> Time {
        self.follow_test_clock();
        self.now()
    }

    /// Gives the table an input from a caller. `awake` is that caller, which needs no waking.
    pub fn call<R>(
        self: &Arc<Engine>,
        via: Via,
        awake: Option<&Signal>,
        input: impl FnOnce(&mut Table, Time) -> R,
    ) -> R {
        self.follow_test_clock();
        self.apply(via, awake, input)
    }

    fn apply<R>(
        self: &Arc<Engine>,
        via: Via,
        awake: Option<&Signal>,
        input: impl FnOnce(&mut Table, Time) -> R,
    ) -> R {
        let mut state = self.state.lock();
        let now = self.now();
        state.table.catch_up(now);
        let result = input(&mut state.table, now);
        self.conclude(state, via, awake);
        result
    }

    fn conclude(
        self: &Arc<Engine>,
        mut state: MutexGuard<State>,
        via: Via,
        awake: Option<&Signal>,
    ) {
        let effects = state.table.take_effects();
        let next_timer = state.table.next_timer();
        let rings = next_timer < state.wakes_at;
        let starts_timekeeper = rings && !std::mem::replace(&mut state.has_timekeeper, true);
        if rings {
            state.wakes_at = next_timer;
        }
        drop(state);

        if starts_timekeeper {
            keeper::runtime().spawn(self.clone().keep_time());
        }
        if rings {
            self.alarm.notify_waiters();
        }
        if let Some(effects) = effects {
            self.carry_out(effects, via, awake);
        }
    }

    fn carry_out(self: &Arc<Engine>, effects: Effects, via: Via, awake: Option<&Signal>) {
        for incident in effects.incidents {
            incident.log();
        }
        for signal in effects.wake {
            if !awake.is_some_and(|awake| std::ptr::eq(awake, &*signal)) {
                signal.waker.wake();
            }
        }
        for (drained, is_released) in effects.drained {
            let _may_have_left = drained.send(is_released);
        }
        if !effects.ops.is_empty() {
            self.submit(effects.ops, via);
        }
    }

    pub fn submit(self: &Arc<Engine>, ops: Ops, via: Via) {
        match &self.store {
            Store::Memory(memory) => memory.submit(self, ops),
            Store::Redis(redis) => redis.submit(ops, via),
        }
    }

    pub fn answer(self: &Arc<Engine>, answers: Answers, via: Via) {
        self.apply(via, None, |table, _| {
            for (token, outcome) in answers {
                table.answer(token, outcome);
            }
        });
    }

    pub fn push(self: &Arc<Engine>, token: Token, fence: Option<i64>) {
        self.apply(Via::Keeper, None, |table, _| table.push(token, fence));
    }

    pub fn recheck(self: &Arc<Engine>) {
        self.apply(Via::Keeper, None, |table, _| table.recheck());
    }

    pub fn has_keys(&self) -> bool {
        self.state.lock().table.has_keys()
    }

    /// Fires the timers that are due, and returns when to come back, if there is any need to.
    fn tick(self: &Arc<Engine>) -> Option<Duration> {
        self.call(Via::Keeper, None, |_, _| ());
        let mut state = self.state.lock();
        let (now, next) = (self.now(), state.table.next_timer());
        let is_idle = next == NEVER && !state.table.has_keys();
        state.wakes_at = if is_idle {
            NEVER
        } else {
            next.min(now + LONGEST_SLEEP)
        };
        (!is_idle).then(|| Duration::from_nanos(state.wakes_at.saturating_sub(now)))
    }

    async fn keep_time(self: Arc<Engine>) {
        loop {
            let alarm = self.alarm.notified();
            if self
                .test_clock
                .as_ref()
                .is_some_and(|clock| clock.paused_target().is_some())
            {
                // The paused runtime keeps time, and rings when it ends.
                alarm.await;
            } else if let Some(sleep) = self.tick() {
                let _either_way = tokio::time::timeout(sleep, alarm).await;
            } else {
                let mut state = self.state.lock();
                if state.wakes_at == NEVER {
                    state.has_timekeeper = false;
                    return;
                }
            }
        }
    }

    /// Brings a paused clock up to date, firing each timer on the way at its own time.
    fn follow_test_clock(self: &Arc<Engine>) {
        let Some(clock) = &self.test_clock else {
            return;
        };
        if let Some(runtime) = clock.follow_pause() {
            runtime.spawn(PausedTimekeeper(self.clone()).run());
        }
        let Some(target) = clock.paused_target() else {
            return;
        };
        loop {
            let next = self.state.lock().table.next_timer();
            clock.advance_to(next.min(target));
            if target < next {
                return;
            }
            self.apply(Via::Keeper, None, |_, _| ());
        }
    }

    /// A sync caller that blocked a paused runtime would stop time for good, so it moves the clock
    /// to the next timer, as the runtime does when idle. Returns whether it did.
    pub fn skip_paused_time(self: &Arc<Engine>) -> bool {
        let Some(clock) = self
            .test_clock
            .as_ref()
            .filter(|clock| clock.is_driven_here())
        else {
            return false;
        };
        let next = self.state.lock().table.next_timer();
        if next < NEVER {
            clock.advance_to(next);
            self.apply(Via::Keeper, None, |_, _| ());
        }
        next < NEVER
    }
}

/// Sleeps on a paused runtime, so that its clock skips to our timers and not past them.
struct PausedTimekeeper(Arc<Engine>);

impl PausedTimekeeper {
    async fn run(self) {
        loop {
            let alarm = self.0.alarm.notified();
            match self.0.tick() {
                Some(sleep) => drop(tokio::time::timeout(sleep, alarm).await),
                None => alarm.await,
            }
        }
    }
}

impl Drop for PausedTimekeeper {
    fn drop(&mut self) {
        self.0
            .test_clock
            .iter()
            .for_each(TestClock::follow_real_time);
        self.0.alarm.notify_waiters();
    }
}
