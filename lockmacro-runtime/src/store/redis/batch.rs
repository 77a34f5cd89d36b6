//! Turns ops into one pipeline, and its replies into outcomes.
//!
//! The pipeline is: the script with every op that needs it, a plain `SET NX` for each take of a
//! key that is probably free, `TIME` if fences are wanted, `WAIT` for replicas, and now and then `INFO`.

use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use redis::{Cmd, Pipeline, Script, Value};

use super::node::Node;
use super::results::{Results, unreadable};
use super::{Redis, errors, format};
use crate::clock::{MILLI, Time, real_now};
use crate::store::{Failure, Op, Outcome, Verb};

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

#[derive(Default)]
pub struct Batch {
    scripted: Vec<Op>,
    /// Whether each scripted op has a call to itself.
    are_apart: bool,
    plain: Vec<Op>,
    /// Takes that are not sent, because the server may be unfit.
    withheld: Vec<Op>,
    replicas: u32,
    asks_time: bool,
    asks_info: bool,
    can_be_pushed: bool,
}

impl Batch {
    pub fn new(
        ops: impl Iterator<Item = Op>,
        redis: &Redis,
        node: &Node,
        session: &mut Session,
    ) -> (Batch, Pipeline) {
        let (now, mut health) = (real_now(), node.health.lock());
        let mut batch = Batch {
            are_apart: redis.routes.is_cluster(),
            asks_info: health.take_turn_to_ask(now) || !session.is_vetted,
            can_be_pushed: node.is_subscribed.load(Ordering::Relaxed),
            ..Batch::default()
        };
        let withholds = !session.is_vetted || health.bars_takes(now).is_some();
        let (replicas, mut grants) = (health.replicas(&redis.settings, now), false);
        drop(health);
        for op in ops {
            let is_take = matches!(op.verb, Verb::Take(_));
            if is_take && withholds {
                batch.withheld.push(op);
                continue;
            }
            let mut wants_fence = false;
            if let Verb::Take(ask) | Verb::Renew(ask) = op.verb {
                (grants, wants_fence) = (true, ask.wants_fence);
            }
            if is_take && !op.detour.by_script && !redis.contended.contains(&op, now) {
                batch.asks_time |= wants_fence;
                batch.plain.push(op);
            } else {
                // The script's short cut for renewals does not read the clock.
                batch.asks_time |= wants_fence && !is_take;
                batch.are_apart |= op.detour.alone;
                batch.scripted.push(op);
            }
        }
        batch.replicas = if grants { replicas } else { 0 };
        let pipeline = batch.encode(redis, session);
        (batch, pipeline)
    }

    fn ops_per_script(&self) -> usize {
        if self.are_apart { 1 } else { CAPACITY }
    }

    fn encode(&self, redis: &Redis, session: &mut Session) -> Pipeline {
        static HASH: LazyLock<String> =
            LazyLock::new(|| Script::new(format::SCRIPT).get_hash().into());
        let (settings, identity) = (&redis.settings, &redis.identity);
        let mut pipeline = Pipeline::with_capacity(self.plain.len() + 2);
        let mut buffer = String::with_capacity(128);
        let mut add = |command: &mut Cmd, write: &dyn Fn(&mut String)| {
            buffer.clear();
            write(&mut buffer);
            command.arg(buffer.as_bytes());
        };
        for ops in self.scripted.chunks(self.ops_per_script()) {
            if ops[0].detour.asking {
                pipeline.cmd("ASKING");
            }
            let mut command = Cmd::with_capacity(3 + 2 * ops.len(), 64 + 128 * ops.len());
            match std::mem::replace(&mut session.has_script, true) {
                true => command.arg("EVALSHA").arg(&*HASH),
                false => command.arg("EVAL").arg(format::SCRIPT),
            };
            command.arg(ops.len());
            for op in ops {
                add(&mut command, &|text| settings.write_name(text, &op.key));
            }
            for op in ops {
                add(&mut command, &|text| identity.write_request(text, op));
            }
            pipeline.add_command(command);
        }
        for op in &self.plain {
            let Verb::Take(ask) = op.verb else { continue };
            let mut command = Cmd::with_capacity(6, 128 + op.key.len());
            command.arg("SET");
            add(&mut command, &|text| settings.write_name(text, &op.key));
            add(&mut command, &|text| {
                identity.write_lone_value(text, op.token, ask.mode)
            });
            command
                .arg("NX")
                .arg("PX")
                .arg(format::milliseconds(ask.lease));
            pipeline.add_command(command);
        }
        if self.asks_time {
            pipeline.cmd("TIME");
        }
        if self.replicas > 0 {
            let patience = format::milliseconds(settings.replica_patience());
            pipeline.cmd("WAIT").arg(self.replicas).arg(patience);
        }
        if self.asks_info {
            pipeline.cmd("INFO");
        }
        pipeline
    }

    /// How long its connection may be silent before a new one is the better bet.
    pub fn patience(&self, redis: &Redis) -> Time {
        let longest = redis.settings.connection_patience();
        let renewal = |op: &Op| match op.verb {
            Verb::Renew(ask) => Some((ask.time_left / 3).max(100 * MILLI)),
            _ => None,
        };
        let shortest = self
            .scripted
            .iter()
            .filter_map(renewal)
            .min()
            .unwrap_or(longest);
        let replicas = if self.replicas > 0 {
            redis.settings.replica_patience()
        } else {
            0
        };
        longest.min(shortest + replicas)
    }

    /// The connection broke before the replies were in.
    pub fn fail(self, failure: &Failure, results: &mut Results) {
        let sent = self.scripted.into_iter().chain(self.plain);
        results.fail(sent, &failure.clone().in_doubt());
        results.fail(self.withheld, failure);
    }

    /// `replies` has one value for each command of the pipeline.
    pub fn decode(
        self,
        mut replies: Vec<Value>,
        redis: &Redis,
        node: &Node,
        session: &mut Session,
    ) -> Results {
        let (now, mut results) = (real_now(), Results::default());
        results
            .outcomes
            .reserve(self.scripted.len() + self.plain.len());
        let mut pop_if = |is_there: bool| is_there.then(|| replies.pop()).flatten();
        let info = pop_if(self.asks_info);
        let acknowledged = pop_if(self.replicas > 0);
        let time = pop_if(self.asks_time);

        let mut health = node.health.lock();
        let may_be_new = !session.is_vetted && session.is_keepers;
        let report = info.map(|info| health.learn(&info, may_be_new, &redis.settings, now));
        session.is_vetted |= matches!(report, Some(Ok(())));
        let barred = report
            .and_then(Result::err)
            .or_else(|| health.bars_takes(now));
        let (unfit, replicas) = (
            health.unfit().cloned(),
            health.replicas(&redis.settings, now),
        );
        drop(health);
        if replicas > 0 {
            redis.is_replicated.store(true, Ordering::Relaxed);
        }

        let (per_script, mut replies) = (self.ops_per_script(), replies.into_iter());
        let (mut scripted, granted) = (self.scripted.into_iter(), read_time(time.as_ref()));
        while let Some(first) = scripted.as_slice().first() {
            let reply = replies
                .nth(first.detour.asking.into())
                .unwrap_or(Value::Nil);
            let ops = scripted.by_ref().take(per_script);
            if let Some(text) = errors::text(&reply) {
                session.has_script &= errors::code(&text) != "NOSCRIPT";
                ops.for_each(|op| results.refused(op, &text, redis));
            } else {
                results.read_script(ops, &reply, &granted, redis);
            }
        }
        for (mut op, reply) in self.plain.into_iter().zip(replies) {
            if let Some(text) = errors::text(&reply) {
                results.refused(op, &text, redis);
            } else if reply == Value::Nil {
                op.detour.by_script = true;
                redis.contended.note(&op, now);
                results.again.push((op, None));
            } else {
                results.outcomes.push((op, granted.clone()));
            }
        }

        let unreplicated = check_replicas(acknowledged.as_ref(), replicas).err();
        // A request that changes nothing gets no READONLY, but a replica's view proves nothing.
        let demotion = unfit
            .as_ref()
            .filter(|unfit| errors::is_from_replica(unfit));
        for (op, outcome) in &mut results.outcomes {
            if let Some(failure) = demotion {
                *outcome = Outcome::Failed(failure.clone().in_doubt());
            }
            match outcome {
                Outcome::Granted { .. } => {
                    let unfit = unfit.as_ref().filter(|_| matches!(op.verb, Verb::Take(_)));
                    if let Some(failure) = unfit.or(unreplicated.as_ref()) {
                        *outcome = Outcome::Failed(failure.clone().in_doubt());
                    }
                }
                Outcome::Queued { ask_again_in } => {
                    redis.contended.note(op, now);
                    if !self.can_be_pushed {
                        *ask_again_in = POLL_WITHOUT_PUSH.min(*ask_again_in);
                    }
                }
                Outcome::Busy => redis.contended.note(op, now),
                _ => {}
            }
        }
        match barred {
            Some(failure) => results.fail(self.withheld, &failure),
            None => results
                .again
                .extend(self.withheld.into_iter().map(|op| (op, None))),
        }
        results
    }
}

fn read_time(reply: Option<&Value>) -> Outcome {
    let Some(reply) = reply else {
        return Outcome::Granted { fence: 0 };
    };
    match (
        redis::from_redis_value_ref::<(i64, i64)>(reply),
        errors::text(reply),
    ) {
        (Ok((seconds, micros)), _) => Outcome::Granted {
            fence: format::fence(seconds.saturating_mul(1_000_000).saturating_add(micros)),
        },
        (_, Some(text)) => Outcome::Failed(errors::of_reply(&text).in_doubt()),
        (_, None) => unreadable(),
    }
}

fn check_replicas(acknowledged: Option<&Value>, required: u32) -> Result<(), Failure> {
    match acknowledged {
        _ if required == 0 => Ok(()),
        None => Err(Failure::routine("a replica has just joined")),
        Some(Value::Int(count)) if *count >= required.into() => Ok(()),
        Some(reply) => Err(Failure::passing(match errors::text(reply) {
            Some(text) if errors::of_reply(&text).is_final => {
                format!("the server refused WAIT ({text}); allow it, or set ?replicas=0")
            }
            _ => format!("fewer than {required} replica(s) confirmed the lease in time"),
        })),
    }
}
