//! One entry of this process in the store: how long it may be trusted, and what to send next.
//!
//! A claim has at most one request in flight, and its token is inserted at most once. So no
//! request, however late it lands, can bring back an entry that the claim has left.

use smallvec::SmallVec;

use super::call::{CallId, Terms};
use crate::Mode;
use crate::clock::{MILLI, NEVER, SECOND, Time};
use crate::store::{Ask, FENCES_PER_GRANT, Serial, Token, Verb};

/// How long a place in the store's queue lasts unless refreshed, and so how long dead waiters
/// hold up the living.
const PLACE_LIFE: Time = 1200 * MILLI;
/// How long a process may pass a lease among its own callers before it lets other processes in.
const TURN: Time = 2 * MILLI;
/// A lease that began as a place in the queue gets its full length after this long.
const CONFIRM_AFTER: Time = 10 * MILLI;
/// A take that went unanswered may still land, so its leave is repeated after these pauses.
const ECHOES: [Time; 3] = [250 * MILLI, 750 * MILLI, 3 * SECOND];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Taking,
    Queued,
    Held,
    /// The lease is over, and its holders have not all stopped yet.
    Lost,
    Leaving,
    /// The store confirmed the leave, which is to be repeated.
    Left,
}

/// The calls that wait for a claim to be left or passed on.
pub(super) type Releasers = SmallVec<[CallId; 1]>;

/// What must be remembered of a request until it is answered.
#[derive(Clone, Copy)]
pub(super) enum Flight {
    /// A take or a renewal.
    Ask(Asked),
    Leave {
        keep: Time,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Asked {
    sent: Time,
    lease: Time,
    pub may_queue: bool,
}

pub(super) struct Claim {
    pub token: Token,
    pub terms: Terms,
    pub state: State,
    pub holders: SmallVec<[usize; 2]>,
    pub releasers: Releasers,
    pub flight: Option<Flight>,
    /// When to send the next request.
    pub due: Time,
    /// Until when a grant may be trusted. Once leaving, when to stop trying.
    pub deadline: Time,
    /// The entry lasts in the store at least until then.
    pub expires: Time,
    /// The entry outlives the claim until then, for `min_hold` or `cancel_grace`.
    pub keep_until: Time,
    /// Zero until the store has given one.
    pub fence: i64,
    pub wants_fence: bool,
    /// Whether any call has held it.
    pub used: bool,
    /// Whether the present run of failures to renew, or to leave, has been logged.
    pub is_reported: bool,
    echoes_left: u8,
    turn_ends: Time,
    /// The end that `max_hold` set, once the body has started.
    end: Time,
    /// The `min_hold` of a body that is about to start.
    reserved: Time,
}

/// When a lease asked for at `sent` stops being safe, given clocks that drift and round.
fn safe_until(sent: Time, lease: Time) -> Time {
    (sent + lease).saturating_sub(lease / 100 + 2 * MILLI)
}

impl Claim {
    pub fn new(token: Token, terms: Terms, state: State) -> Claim {
        Claim {
            token,
            terms,
            state,
            holders: SmallVec::new(),
            releasers: Releasers::new(),
            flight: None,
            due: NEVER,
            deadline: NEVER,
            expires: 0,
            keep_until: 0,
            fence: 0,
            wants_fence: false,
            used: false,
            is_reported: false,
            echoes_left: 0,
            turn_ends: 0,
            end: NEVER,
            reserved: terms.min_hold,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.state, State::Taking | State::Queued)
    }

    pub fn is_leaving(&self) -> bool {
        matches!(self.state, State::Leaving | State::Left)
    }

    /// Whether a call with these terms, which joined the slot's queue at `arrived`, may hold it.
    pub fn serves(&self, terms: &Terms, arrived: Serial, now: Time) -> bool {
        if self.state != State::Held || self.terms != *terms {
            return false;
        }
        if !self.used {
            return true;
        }
        terms.is_plain()
            && self.keep_until == 0
            && match terms.mode {
                // A later reader may be behind a writer in another process.
                Mode::Read => arrived < self.token.serial,
                _ => {
                    self.holders.is_empty()
                        && now < self.turn_ends
                        && (self.fence + 1) % FENCES_PER_GRANT != 0
                }
            }
    }

    pub fn attach(&mut self, call: usize) {
        self.fence += i64::from(self.used && self.fence > 0 && self.terms.mode != Mode::Read);
        self.used = true;
        self.holders.push(call);
    }

    pub fn start(&mut self, min_hold: Time, now: Time) {
        if min_hold > 0 {
            self.keep_until = self.keep_until.max(now + min_hold);
            self.reserved = 0;
        }
    }

    /// Whether the entry outlasts a `min_hold` that starts now, should the process die, and has a
    /// fence if one is needed. If not, a renewal sees to it.
    pub fn prepare(&mut self, min_hold: Time, is_fenced: bool, now: Time) -> bool {
        if now + min_hold <= self.expires && (self.fence > 0 || !is_fenced) {
            return true;
        }
        self.reserved = self.reserved.max(min_hold);
        self.wants_fence |= is_fenced;
        if self.flight.is_none() {
            self.due = now;
        }
        false
    }

    pub fn set_end(&mut self, end: Time, now: Time) {
        if std::mem::replace(&mut self.end, end) < end {
            self.due = now;
        }
    }

    /// How long a lease to rely on: `ttl`, or just enough to reach the end of `max_hold`.
    fn lease(&self, now: Time) -> Time {
        let left = match self.end {
            NEVER => self.terms.max_hold,
            end => end.saturating_sub(now),
        };
        self.terms.ttl.min(left + left / 32 + 50 * MILLI)
    }

    fn place_life(&self) -> Time {
        PLACE_LIFE.min(self.terms.ttl)
    }

    fn ask(&mut self, may_queue: bool, now: Time) -> Ask {
        let Terms { mode, ttl, .. } = self.terms;
        let reserved = match self.reserved {
            0 => 0,
            min_hold => min_hold + ttl.min(SECOND),
        };
        let lease = self.lease(now).max(reserved);
        self.send(Flight::Ask(Asked {
            sent: now,
            lease,
            may_queue,
        }));
        Ask {
            mode,
            lease,
            wants_fence: self.wants_fence && self.fence == 0,
            time_left: self.deadline.saturating_sub(now),
            place: if may_queue { self.place_life() } else { 0 },
        }
    }

    pub fn take(&mut self, may_queue: bool, now: Time) -> Verb {
        let ask = self.ask(may_queue, now);
        self.trust_place(now, ask.place);
        Verb::Take(ask)
    }

    /// The request that is due for a claim that has been taken.
    pub fn follow_up(&mut self, now: Time) -> Verb {
        if !self.is_leaving() {
            return Verb::Renew(self.ask(self.state == State::Queued, now));
        }
        let (mode, keep) = (self.terms.mode, self.keep_until.saturating_sub(now));
        self.send(Flight::Leave { keep });
        Verb::Leave { mode, keep }
    }

    fn send(&mut self, flight: Flight) {
        (self.flight, self.due) = (Some(flight), NEVER);
    }

    /// A grant that comes by push may be old. It is good for as long as the place was.
    fn trust_place(&mut self, sent: Time, life: Time) {
        (self.deadline, self.expires) = (safe_until(sent, life), sent + life);
    }

    pub fn queued(&mut self, Asked { sent, .. }: Asked, ask_again_at: Time) {
        self.state = State::Queued;
        self.trust_place(sent, self.place_life());
        self.due = self.due.min(ask_again_at).min(sent + self.place_life() / 3);
    }

    pub fn granted(&mut self, asked: Asked, fence: i64, now: Time) {
        if self.is_pending() {
            self.hold(fence, now);
            (self.deadline, self.expires) = (0, 0);
        } else if self.fence == 0 {
            self.fence = fence;
        }
        let (sent, lease) = (asked.sent, asked.lease.min(self.terms.ttl));
        self.deadline = self.deadline.max(safe_until(sent, lease));
        self.expires = self.expires.max(sent + asked.lease);
        let reaches_end = self.deadline >= self.end;
        let interval = if reaches_end { self.terms.ttl } else { lease } / 3;
        self.due = self.due.min(sent + interval);
    }

    pub fn pushed(&mut self, fence: Option<i64>, now: Time) {
        match fence {
            Some(fence) if self.is_pending() && now < self.deadline => {
                self.hold(fence, now);
                self.due = self
                    .due
                    .min(now + CONFIRM_AFTER.min((self.deadline - now) / 3));
            }
            Some(_) if self.state == State::Held => {}
            _ => self.hurry(now),
        }
    }

    fn hold(&mut self, fence: i64, now: Time) {
        (self.state, self.fence, self.turn_ends) = (State::Held, fence, now + TURN);
    }

    /// Asks the store again as soon as possible.
    pub fn hurry(&mut self, now: Time) {
        if self.state != State::Left {
            self.due = now;
        }
    }

    pub fn leave(&mut self, now: Time) {
        (self.state, self.is_reported) = (State::Leaving, false);
        self.due = now;
        let lapses = self.expires.max(self.keep_until).max(now + self.terms.ttl);
        self.deadline = lapses + ECHOES.iter().sum::<Time>();
    }

    pub fn leave_in_doubt(&mut self, now: Time) {
        self.echoes_left = ECHOES.len() as u8;
        self.leave(now);
    }

    /// The store confirmed a leave. False if nothing remains to be done.
    pub fn left(&mut self, now: Time) -> bool {
        let Some(pause) = ECHOES.get(ECHOES.len() - usize::from(self.echoes_left)) else {
            return false;
        };
        self.echoes_left -= 1;
        (self.state, self.due) = (State::Left, now + pause);
        true
    }
}
