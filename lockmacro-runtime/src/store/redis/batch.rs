//! Turns ops into commands that are sent together, and the replies into outcomes.
//!
//! The commands are: the script with every op that needs it, a plain `SET NX` for each take of a
//! key that is probably free, `TIME` if fences are wanted, `WAIT` for replicas, and now and then `INFO`.

use std::sync::atomic::Ordering;

use redis::Value;

use super::commands::{Commands, Writer};
use super::node::Node;
use super::replies::{self, Next, ScriptReply};
use super::results::Results;
use super::{Redis, errors, format};
use crate::clock::{MILLI, Time, real_now};
use crate::store::{Failure, Op, Ops, Outcome, Verb};

/// The most ops in one batch.
pub const CAPACITY: usize = 64;
/// How often a waiter asks when it cannot be told.
const POLL_WITHOUT_PUSH: Time = 20 * MILLI;

/// What is known about the connection that carries a batch.
#[derive(Default)]
pub struct Session {
    /// Whether INFO has been answered on it. Until then the server may be unfit or just started.
    pub is_vetted: bool,
    pub has_script: bool,
    pub is_keepers: bool,
}

/// How a batch carries an op.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Way {
    #[default]
    Script,
    Set,
    /// A take that is not sent, because the server may be unfit.
    Withheld,
}

pub struct Batch {
    ops: Ops,
    /// Whether each op for the script has a call to itself.
    are_apart: bool,
    /// How many commands come before the first `SET`.
    script_commands: usize,
    replicas: u32,
    asks_time: bool,
    asks_info: bool,
    can_be_pushed: bool,
}

/// What the server's state means for the replies of one batch.
#[derive(Default)]
struct Standing {
    unfit: Option<Failure>,
    unreplicated: Option<Failure>,
    /// Why the takes that were withheld must not be sent now either.
    barred: Option<Failure>,
}

impl Batch {
    pub fn new(ops: Ops, redis: &Redis, node: &Node, session: &mut Session) -> (Batch, Commands) {
        let (now, mut health) = (real_now(), node.health.lock());
        let mut batch = Batch {
            ops,
            are_apart: redis.routes.is_cluster(),
            script_commands: 0,
            replicas: 0,
            asks_time: false,
            asks_info: health.take_turn_to_ask(now) || !session.is_vetted,
            can_be_pushed: node.is_subscribed.load(Ordering::Relaxed),
        };
        let withholds = !session.is_vetted || health.bars_takes(now).is_some();
        let replicas = health.replicas(&redis.settings, now);
        drop(health);
        for op in &mut batch.ops {
            let way = match op.verb {
                Verb::Take(_) if withholds => Way::Withheld,
                Verb::Take(_) if !op.detour.by_script && !redis.contended.contains(op, now) => {
                    Way::Set
                }
                _ => Way::Script,
            };
            op.detour.way = way;
            batch.are_apart |= way == Way::Script && op.detour.alone;
            match (&op.verb, way) {
                (_, Way::Withheld) => {}
                (Verb::Take(_), Way::Script) => batch.replicas = replicas,
                // Neither `SET` nor the script's short cut for renewals reads the clock.
                (Verb::Take(ask) | Verb::Renew(ask), _) => {
                    batch.replicas = replicas;
                    batch.asks_time |= ask.wants_fence;
                }
                _ => {}
            }
        }
        let commands = batch.encode(redis, session);
        (batch, commands)
    }

    fn encode(&mut self, redis: &Redis, session: &mut Session) -> Commands {
        let mut commands = Writer::new(redis, self.ops.len() + 3);
        let going = |way| self.ops.iter().filter(move |op| op.detour.way == way);
        let mut is_loaded = || std::mem::replace(&mut session.has_script, true);
        // Only a cluster, where all ops are apart, redirects with ASK.
        if self.are_apart {
            for op in going(Way::Script) {
                if op.detour.asking {
                    commands.add(redis::cmd("ASKING"));
                }
                commands.script(std::iter::once(op), is_loaded());
                self.script_commands += 1 + usize::from(op.detour.asking);
            }
        } else if going(Way::Script).next().is_some() {
            commands.script(going(Way::Script), is_loaded());
            self.script_commands = 1;
        }
        for op in going(Way::Set) {
            if let Verb::Take(ask) = &op.verb {
                commands.set_if_free(op, ask);
            }
        }
        if self.asks_time {
            commands.add(redis::cmd("TIME"));
        }
        if self.replicas > 0 {
            let patience = format::milliseconds(redis.settings.replica_patience());
            commands.add(redis::cmd("WAIT").arg(self.replicas).arg(patience).take());
        }
        if self.asks_info {
            commands.add(redis::cmd("INFO"));
        }
        commands.finish()
    }

    /// How long its connection may be silent before a new one is the better bet.
    pub fn patience(&self, redis: &Redis) -> Time {
        let longest = redis.settings.connection_patience();
        let renewal = |op: &Op| match op.verb {
            Verb::Renew(ask) => Some((ask.time_left / 3).max(100 * MILLI)),
            _ => None,
        };
        let shortest = self.ops.iter().filter_map(renewal).min().unwrap_or(longest);
        let replicas = if self.replicas > 0 {
            redis.settings.replica_patience()
        } else {
            0
        };
        longest.min(shortest + replicas)
    }

    /// The connection broke before the replies were in.
    pub fn fail(self, failure: &Failure, results: &mut Results) {
        for op in self.ops {
            let failure = match op.detour.way {
                Way::Withheld => failure.clone(),
                _ => failure.clone().in_doubt(),
            };
            results.add(op, Outcome::Failed(failure));
        }
    }

    /// `replies` has one value for each command.
    pub fn decode(
        self,
        mut replies: Vec<Value>,
        redis: &Redis,
        node: &Node,
        session: &mut Session,
    ) -> Results {
        let now = real_now();
        let standing = self.take_standing(&mut replies, redis, node, session, now);
        let granted = match self.asks_time {
            true => replies::of_time(replies.pop()),
            false => Outcome::Granted { fence: 0 },
        };
        let (scripts, sets) = replies.split_at(self.script_commands.min(replies.len()));
        let (mut scripts, mut sets, mut script) = (scripts.iter(), sets.iter(), None);
        let mut results = Results::for_ops(self.ops.len());
        for mut op in self.ops {
            let next = match op.detour.way {
                Way::Script => {
                    script.take_if(|_| self.are_apart);
                    let reply = || ScriptReply::new(scripts.nth(op.detour.asking.into()));
                    let script = script.get_or_insert_with(reply);
                    session.has_script &= !script.is_missing();
                    script.next(&mut op, &granted, redis)
                }
                Way::Set => replies::of_set(sets.next(), &mut op, &granted, redis),
                Way::Withheld => match &standing.barred {
                    Some(failure) => Next::Done(Outcome::Failed(failure.clone())),
                    None => Next::Again(None),
                },
            };
            let mut outcome = match next {
                Next::Done(outcome) => outcome,
                Next::Again(address) => {
                    results.send_again(op, address);
                    continue;
                }
            };
            if matches!(outcome, Outcome::Queued { .. } | Outcome::Busy) {
                redis.contended.note(&op, now);
            }
            if let Some(failure) = standing.objection(&op, &outcome) {
                outcome = Outcome::Failed(failure.clone().in_doubt());
            }
            if let Outcome::Queued { ask_again_in } = &mut outcome
                && !self.can_be_pushed
            {
                *ask_again_in = POLL_WITHOUT_PUSH.min(*ask_again_in);
            }
            results.add(op, outcome);
        }
        results
    }

    /// Takes the replies to INFO and WAIT off the end.
    fn take_standing(
        &self,
        replies: &mut Vec<Value>,
        redis: &Redis,
        node: &Node,
        session: &mut Session,
        now: Time,
    ) -> Standing {
        let (mut standing, mut health) = (Standing::default(), node.health.lock());
        if self.asks_info
            && let Some(info) = replies.pop()
        {
            let may_be_new = !session.is_vetted && session.is_keepers;
            standing.barred = health.learn(&info, may_be_new, &redis.settings, now).err();
            session.is_vetted |= standing.barred.is_none();
        }
        standing.barred = standing.barred.or_else(|| health.bars_takes(now));
        standing.unfit = health.unfit().cloned();
        let required = health.replicas(&redis.settings, now);
        drop(health);
        let acknowledged = replies.pop_if(|_| self.replicas > 0);
        if required > 0 {
            redis.is_replicated.store(true, Ordering::Relaxed);
            standing.unreplicated = replies::of_wait(acknowledged, required).err();
        }
        standing
    }
}

impl Standing {
    /// Why the server's answer to `op` does not count, if it does not.
    fn objection(&self, op: &Op, outcome: &Outcome) -> Option<&Failure> {
        let is_grant = matches!(outcome, Outcome::Granted { .. });
        match &self.unfit {
            _ if op.detour.way == Way::Withheld => None,
            // A request that changes nothing gets no READONLY, but a replica's view proves nothing.
            Some(unfit) if errors::is_from_replica(unfit) => Some(unfit),
            Some(unfit) if is_grant && matches!(op.verb, Verb::Take(_)) => Some(unfit),
            _ => self.unreplicated.as_ref().filter(|_| is_grant),
        }
    }
}
