//! The text that `lock.lua` reads and writes. Its header describes the format.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use redis::{Value, from_redis_value_ref};

use crate::clock::{MILLI, Time};
use crate::store::{FENCES_PER_GRANT, HOST, Op, Outcome, Token, Verb};
use crate::{Holder, LockStatus, Mode};

pub const SCRIPT: &str = include_str!("../lock.lua");
const FORMAT: &str = "lockmacro/1";

/// `host:pid:random`, which begins each of one locker's tokens.
pub struct Identity {
    name: String,
    /// A lone holder's value, up to its claim.
    value_start: String,
}

impl Identity {
    pub fn new() -> Identity {
        let random = RandomState::new().hash_one(SystemTime::now());
        let name = format!("{}:{}:{random:016x}", *HOST, std::process::id());
        let value_start = format!("{FORMAT} {name}:");
        Identity { name, value_start }
    }

    pub fn channel(&self) -> String {
        format!("lockmacro:{}", self.name)
    }

    /// The value of a key that has this one holder.
    pub fn write_lone_value(&self, text: &mut String, token: Token, mode: Mode) {
        let mut digits = itoa::Buffer::new();
        text.push_str(&self.value_start);
        text.push_str(digits.format(token.serial.get()));
        text.push('.');
        text.push_str(digits.format(token.slot));
        text.push(',');
        match mode {
            Mode::Write => text.push('w'),
            Mode::Read => text.push('r'),
            Mode::Permits(limit) => text.push_str(digits.format(limit)),
        }
        text.push_str(",h,0");
    }

    pub fn write_request(&self, text: &mut String, op: &Op) {
        let (verb, mode, lease, place) = match op.verb {
            Verb::Leave { mode, keep: 0 } => return self.write_lone_value(text, op.token, mode),
            // The server's clock rounds down.
            Verb::Leave { mode, keep } => ("keep ", mode, keep + MILLI, 0),
            Verb::Take(ask) => ("take ", ask.mode, ask.lease, ask.place),
            Verb::Renew(ask) => ("renew ", ask.mode, ask.lease, ask.place),
            Verb::Inspect => ("inspect ", Mode::Write, 0, 0),
            Verb::Force => ("force ", Mode::Write, 0, 0),
        };
        text.push_str(verb);
        for span in [lease, place] {
            text.push_str(itoa::Buffer::new().format(milliseconds(span)));
            text.push(' ');
        }
        self.write_lone_value(text, op.token, mode);
    }
}

pub fn milliseconds(span: Time) -> u64 {
    span.div_ceil(MILLI)
}

pub fn fence(microseconds: i64) -> i64 {
    microseconds.saturating_mul(FENCES_PER_GRANT)
}

/// A push is `serial.slot time`. A time of zero is no grant, but a call to look.
pub fn read_push(message: &str) -> Option<(Token, Option<i64>)> {
    let (claim, time) = message.split_once(' ')?;
    let (serial, slot) = claim.split_once('.')?;
    let token = Token {
        slot: slot.parse().ok()?,
        serial: serial.parse().ok()?,
    };
    let time: i64 = time.parse().ok()?;
    Some((token, (time > 0).then(|| fence(time))))
}

pub fn read_outcome(outcome: &[u8], detail: &Value) -> Option<Outcome> {
    Some(match (outcome, detail) {
        (b"granted", Value::Int(time)) => Outcome::Granted {
            fence: fence(*time),
        },
        (b"queued", Value::Int(wait)) => Outcome::Queued {
            ask_again_in: (*wait).clamp(0, 60_000) as Time * MILLI,
        },
        (b"busy", _) => Outcome::Busy,
        (b"gone", _) => Outcome::Gone,
        (b"foreign", Value::BulkString(value)) => Outcome::Status(Box::new(LockStatus {
            foreign: Some(String::from_utf8_lossy(value).into_owned()),
            ..LockStatus::default()
        })),
        (b"status", _) => Outcome::Status(Box::new(read_status(detail)?)),
        _ => return None,
    })
}

fn read_status(detail: &Value) -> Option<LockStatus> {
    let (admitted, entries): (usize, Vec<(String, String, u64)>) =
        from_redis_value_ref(detail).ok()?;
    let describe = |(token, mode, left): (String, String, u64)| {
        let mut parts = token.split(':');
        Some(Holder {
            host: parts.next()?.to_owned(),
            pid: parts.next()?.parse().ok()?,
            mode: match mode.as_str() {
                "r" => Mode::Read,
                mode => mode.parse().map_or(Mode::Write, Mode::Permits),
            },
            time_left: Duration::from_millis(left),
        })
    };
    let mut holders: Vec<Holder> = entries.into_iter().map(describe).collect::<Option<_>>()?;
    let waiters = holders.split_off(admitted.min(holders.len()));
    Some(LockStatus {
        holders,
        waiters,
        foreign: None,
    })
}
