//! Turns ops into one pipeline, and its replies into outcomes.
//!
//! The pipeline is: the script with every op that needs it, a plain `SET NX` for each take of a
//! key that is probably free, `TIME` for their fences, `WAIT` for replicas, and now and then `INFO`.

use std::sync::LazyLock;
use std::sync::atomic::Ordering;

use redis::{Cmd, Pipeline, Script, Value};
use smallvec::SmallVec;

use super::node::Node;
use super::{Redis, errors, format};
use crate::clock::{MILLI, Time, real_now};
use crate::store::{Failure, Op, Ops, Outcome, Verb, Via};

/// The most ops in one batch.
pub const CAPACITY: usize = 128;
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
    asks_info: bool,
    can_be_pushed: bool,
}

/// What became of a batch's ops.
#[derive(Default)]
pub struct Results {
    pub outcomes: Vec<(Op, Outcome)>,
    /// Ops that did not run, to be sent again, some to another address.
    pub again: SmallVec<[(Op, Option<String>); 1]>,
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
            grants |= is_take || matches!(op.verb, Verb::Renew(_));
            if is_take && !op.detour.by_script && !redis.contended.contains(&op, now) {
                batch.plain.push(op);
            } else {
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
        if !self.plain.is_empty() {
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
        let time = pop_if(!self.plain.is_empty());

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
        let mut scripted = self.scripted.into_iter();
        while let Some(first) = scripted.as_slice().first() {
            let reply = replies
                .nth(first.detour.asking.into())
                .unwrap_or(Value::Nil);
            let ops = scripted.by_ref().take(per_script);
            if let Some(text) = errors::text(&reply) {
                session.has_script &= errors::code(&text) != "NOSCRIPT";
                ops.for_each(|op| results.refused(op, &text, redis));
            } else {
                results.read_script(ops, &reply, redis);
            }
        }
        let granted = read_time(time.as_ref());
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

fn unreadable() -> Outcome {
    Outcome::Failed(Failure::passing("the server's answer is not one that Redis gives").in_doubt())
}

fn read_time(reply: Option<&Value>) -> Outcome {
    let Some(reply) = reply else {
        return Outcome::Done;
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
            Some(text) => format!("the server refused WAIT ({text}); allow it, or set ?replicas=0"),
            None => format!("fewer than {required} replica(s) confirmed the lease in time"),
        })),
    }
}

impl Results {
    pub fn fail(&mut self, ops: impl IntoIterator<Item = Op>, failure: &Failure) {
        let failed = |op| (op, Outcome::Failed(failure.clone()));
        self.outcomes.extend(ops.into_iter().map(failed));
    }

    fn read_script(&mut self, ops: impl Iterator<Item = Op>, reply: &Value, redis: &Redis) {
        let Value::Array(items) = reply else {
            return self.outcomes.extend(ops.map(|op| (op, unreadable())));
        };
        let mut items = items.iter().filter_map(Value::as_sequence).peekable();
        for (number, op) in (1..).zip(ops) {
            let outcome = match items.next_if(|item| item.first() == Some(&Value::Int(number))) {
                None if matches!(op.verb, Verb::Leave { .. } | Verb::Force) => Some(Outcome::Done),
                // A holder has its fence already.
                None if matches!(op.verb, Verb::Renew(ask) if ask.place == 0) => {
                    Some(Outcome::Granted { fence: 0 })
                }
                Some([_, Value::BulkString(outcome), Value::BulkString(text)])
                    if outcome == b"error" =>
                {
                    self.refused(op, &String::from_utf8_lossy(text), redis);
                    continue;
                }
                Some([_, Value::BulkString(outcome), detail]) => {
                    format::read_outcome(outcome, detail)
                }
                _ => None,
            };
            self.outcomes.push((op, outcome.unwrap_or_else(unreadable)));
        }
    }

    fn refused(&mut self, mut op: Op, text: &str, redis: &Redis) {
        let outcome = match (errors::code(text), op.verb) {
            ("NOSCRIPT", _) => return self.again.push((op, None)),
            ("NOPERM", _) if !op.detour.alone => {
                op.detour.alone = true;
                return self.again.push((op, None));
            }
            (code @ ("MOVED" | "ASK"), _) if redis.routes.is_cluster() => {
                op.detour.asking = code == "ASK";
                op.detour.by_script |= op.detour.asking;
                return self
                    .again
                    .push((op, text.split(' ').nth(2).map(str::to_owned)));
            }
            // It restarted, and by the time it has loaded, it lets others in.
            ("LOADING", Verb::Renew(_)) => Outcome::Gone,
            ("WRONGTYPE", Verb::Renew(_) | Verb::Leave { .. }) => Outcome::Gone,
            _ => Outcome::Failed(errors::of_reply(text)),
        };
        self.outcomes.push((op, outcome));
    }

    /// Carries the results out. No lock of the store may be held.
    pub fn dispatch(mut self, redis: &Redis, node: &Node, via: Via) {
        const MOST_ATTEMPTS: u8 = 8;
        let mut again = Ops::new();
        for (mut op, address) in std::mem::take(&mut self.again) {
            op.detour.attempts += 1;
            match address {
                _ if op.detour.attempts > MOST_ATTEMPTS => {
                    self.fail(
                        [op],
                        &Failure::passing("the servers keep redirecting the request"),
                    );
                }
                Some(address) => redis.routes.redirect(redis, op, node, &address),
                None => {
                    op.detour.asking = false;
                    again.push(op);
                }
            }
        }
        node.take_note(redis, &self.outcomes);
        redis.deliver(self.outcomes, via);
        if !again.is_empty() {
            redis.submit(again, via);
        }
    }
}
