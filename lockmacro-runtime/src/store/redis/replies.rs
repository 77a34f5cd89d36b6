//! What each command's reply says about an op.

use redis::Value;

use super::{Redis, errors, format};
use crate::clock::real_now;
use crate::store::{Failure, Op, Outcome, Verb};

pub enum Next {
    Done(Outcome),
    /// The op certainly did not run, and is to be sent again, perhaps to another address.
    Again(Option<String>),
}

fn unreadable() -> Outcome {
    Outcome::Failed(Failure::passing("the server's answer is not one that Redis gives").in_doubt())
}

/// The reply to one call of the script, which is read op by op.
pub enum ScriptReply<'a> {
    /// `items` are about ops after the first `read`, and leave out those that went as usual.
    Items {
        items: &'a [Value],
        read: i64,
    },
    Refusal(String),
    Unreadable,
}

impl<'a> ScriptReply<'a> {
    pub fn new(reply: Option<&'a Value>) -> ScriptReply<'a> {
        let is_numbered = |item: &Value| matches!(item.as_sequence(), Some([Value::Int(_), ..]));
        let items = match reply {
            Some(Value::Int(0)) => &[][..],
            Some(Value::Array(items)) if items.iter().all(is_numbered) => items,
            _ => {
                let text = reply.and_then(errors::text);
                return text.map_or(ScriptReply::Unreadable, ScriptReply::Refusal);
            }
        };
        ScriptReply::Items { items, read: 0 }
    }

    /// Whether the server no longer has the script.
    pub fn is_missing(&self) -> bool {
        matches!(self, ScriptReply::Refusal(text) if errors::code(text) == "NOSCRIPT")
    }

    /// `granted` is the outcome of a grant that comes with no fence of its own.
    pub fn next(&mut self, op: &mut Op, granted: &Outcome, redis: &Redis) -> Next {
        let (items, read) = match self {
            ScriptReply::Items { items, read } => (items, read),
            ScriptReply::Refusal(text) => return of_refusal(text, op, redis),
            ScriptReply::Unreadable => return Next::Done(unreadable()),
        };
        *read += 1;
        let item = match items.first().and_then(Value::as_sequence) {
            Some([Value::Int(number), item @ ..]) if number == read => {
                *items = &items[1..];
                Some(item)
            }
            _ => None,
        };
        Next::Done(match (item, &op.verb) {
            (None, Verb::Leave { .. } | Verb::Force) => Outcome::Done,
            (None, Verb::Renew(ask)) if ask.place == 0 => granted.clone(),
            (Some([Value::BulkString(word), Value::BulkString(text)]), _) if word == b"error" => {
                return of_refusal(&String::from_utf8_lossy(text), op, redis);
            }
            (Some([Value::BulkString(word), detail]), _) => {
                format::read_outcome(word, detail).unwrap_or_else(unreadable)
            }
            _ => unreadable(),
        })
    }
}

pub fn of_set(reply: Option<&Value>, op: &mut Op, granted: &Outcome, redis: &Redis) -> Next {
    match reply {
        Some(Value::Okay) => Next::Done(granted.clone()),
        Some(Value::Nil) => {
            op.detour.by_script = true;
            redis.contended.note(op, real_now());
            Next::Again(None)
        }
        _ => match reply.and_then(errors::text) {
            Some(text) => of_refusal(&text, op, redis),
            None => Next::Done(unreadable()),
        },
    }
}

#[cold]
fn of_refusal(text: &str, op: &mut Op, redis: &Redis) -> Next {
    match (errors::code(text), op.verb) {
        ("NOSCRIPT", _) => Next::Again(None),
        ("NOPERM", _) if !op.detour.alone => {
            op.detour.alone = true;
            Next::Again(None)
        }
        (code @ ("MOVED" | "ASK"), _) if redis.routes.is_cluster() => {
            op.detour.asking = code == "ASK";
            op.detour.by_script |= op.detour.asking;
            Next::Again(text.split(' ').nth(2).map(str::to_owned))
        }
        // It restarted, and by the time it has loaded, it lets others in.
        ("LOADING", Verb::Renew(_)) => Next::Done(Outcome::Gone),
        ("WRONGTYPE", Verb::Renew(_) | Verb::Leave { .. }) => Next::Done(Outcome::Gone),
        _ => Next::Done(Outcome::Failed(errors::of_reply(text))),
    }
}

/// The outcome of the grants whose fence is this time.
pub fn of_time(reply: Option<Value>) -> Outcome {
    let reply = reply.unwrap_or(Value::Nil);
    match (
        redis::from_redis_value_ref::<(i64, i64)>(&reply),
        errors::text(&reply),
    ) {
        (Ok((seconds, micros)), _) => Outcome::Granted {
            fence: format::fence(seconds.saturating_mul(1_000_000).saturating_add(micros)),
        },
        (_, Some(text)) => Outcome::Failed(errors::of_reply(&text).in_doubt()),
        (_, None) => unreadable(),
    }
}

/// Whether `required` replicas have the batch's grants.
pub fn of_wait(reply: Option<Value>, required: u32) -> Result<(), Failure> {
    match reply {
        None => Err(Failure::routine("a replica has just joined")),
        Some(Value::Int(count)) if count >= required.into() => Ok(()),
        Some(reply) => Err(Failure::passing(match errors::text(&reply) {
            Some(text) if errors::of_reply(&text).is_final => {
                format!("the server refused WAIT ({text}); allow it, or set ?replicas=0")
            }
            _ => format!("fewer than {required} replica(s) confirmed the lease in time"),
        })),
    }
}
