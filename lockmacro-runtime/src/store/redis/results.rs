//! What became of a batch's ops: an outcome, or another attempt for one that certainly did not run.

use redis::Value;
use smallvec::SmallVec;

use super::node::Node;
use super::{Redis, errors, format};
use crate::store::{Failure, Op, Ops, Outcome, Verb, Via};

#[derive(Default)]
pub struct Results {
    pub outcomes: Vec<(Op, Outcome)>,
    /// Ops that did not run, to be sent again, some to another address.
    pub again: SmallVec<[(Op, Option<String>); 1]>,
}

pub fn unreadable() -> Outcome {
    Outcome::Failed(Failure::passing("the server's answer is not one that Redis gives").in_doubt())
}

impl Results {
    pub fn fail(&mut self, ops: impl IntoIterator<Item = Op>, failure: &Failure) {
        let failed = |op| (op, Outcome::Failed(failure.clone()));
        self.outcomes.extend(ops.into_iter().map(failed));
    }

    pub fn read_script(
        &mut self,
        ops: impl Iterator<Item = Op>,
        reply: &Value,
        granted: &Outcome,
        redis: &Redis,
    ) {
        let items = match reply {
            Value::Int(0) => &[][..],
            Value::Array(items) => items,
            _ => return self.outcomes.extend(ops.map(|op| (op, unreadable()))),
        };
        let mut items = items.iter().filter_map(Value::as_sequence).peekable();
        for (number, op) in (1..).zip(ops) {
            let outcome = match items.next_if(|item| item.first() == Some(&Value::Int(number))) {
                None if matches!(op.verb, Verb::Leave { .. } | Verb::Force) => Some(Outcome::Done),
                None if matches!(op.verb, Verb::Renew(ask) if ask.place == 0) => {
                    Some(granted.clone())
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

    pub fn refused(&mut self, mut op: Op, text: &str, redis: &Redis) {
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
