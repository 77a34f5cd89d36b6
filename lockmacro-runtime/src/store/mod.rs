//! What the table asks of a store, and the two stores that answer.
//!
//! A store keeps, for each key, an ordered list of entries: holders first, then waiters. It gives
//! every [`Op`] exactly one [`Outcome`] within a bounded time, and never repeats one that may have
//! run. Retrying is the table's business.

pub mod memory;
pub mod redis;

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};

use tokio::sync::oneshot;

use crate::clock::Time;
use crate::{LockError, LockErrorKind, LockStatus, Mode};

/// One word, where `Arc<str>` is two.
pub type Key = arcstr::ArcStr;
pub type Serial = NonZeroU64;
pub type Ops = Vec<Op>;
pub type Answers = Vec<(Token, Outcome)>;

/// A store's fences are multiples of this, which leaves room for passing a lease locally.
pub const FENCES_PER_GRANT: i64 = 1000;

/// This machine's name, in characters that the stored format does not use itself.
static HOST: LazyLock<String> = LazyLock::new(|| {
    let is_reserved = |c: char| !c.is_ascii_alphanumeric() && !"-._".contains(c);
    gethostname::gethostname()
        .to_string_lossy()
        .replace(is_reserved, "_")
});

/// Names one claim of one locker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub slot: usize,
    pub serial: Serial,
}

impl Token {
    /// For an op that is about no claim.
    pub const NOBODY: Token = Token {
        slot: 0,
        serial: Serial::MAX,
    };
}

pub struct Op {
    pub key: Key,
    pub key_hash: u64,
    pub token: Token,
    pub verb: Verb,
    /// Where the outcome goes, if not to the table.
    pub reply_to: Option<oneshot::Sender<Outcome>>,
    /// How the Redis store sends it.
    detour: redis::Detour,
}

impl Op {
    pub fn new(key: Key, key_hash: u64, token: Token, verb: Verb) -> Op {
        Op {
            key,
            key_hash,
            token,
            verb,
            reply_to: None,
            detour: redis::Detour::default(),
        }
    }

    /// Sends the outcome to the operator who asked, or else adds it to the table's answers.
    fn conclude(self, outcome: Outcome, answers: &mut Answers) {
        match self.reply_to {
            Some(operator) => drop(operator.send(outcome)),
            None => answers.push((self.token, outcome)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    /// Appends an entry.
    Take(Ask),
    /// Lengthens an entry that exists.
    Renew(Ask),
    /// Removes an entry, or freezes it to expire after `keep`.
    Leave {
        mode: Mode,
        keep: Time,
    },
    Inspect,
    /// Removes the holders, whoever they are.
    Force,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub mode: Mode,
    /// How long the entry lasts if it is admitted.
    pub lease: Time,
    /// How long it lasts if it is not. Zero removes it.
    pub place: Time,
    /// How long the entry can still be trusted without this request.
    pub time_left: Time,
    /// Otherwise a grant's fence may be zero.
    pub wants_fence: bool,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Granted {
        fence: i64,
    },
    Queued {
        ask_again_in: Time,
    },
    /// Not admitted, and not in the list.
    Busy,
    /// There was nothing to renew or to force.
    Gone,
    Done,
    Status(Box<LockStatus>),
    Failed(Failure),
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: LockErrorKind,
    pub message: Cow<'static, str>,
    pub may_have_run: bool,
    /// Asking again at once would get the same answer.
    pub is_final: bool,
    /// Part of normal life, and not worth a log line.
    pub is_routine: bool,
}

impl Failure {
    pub fn passing(message: impl Into<Cow<'static, str>>) -> Failure {
        Failure {
            kind: LockErrorKind::Unavailable,
            message: message.into(),
            may_have_run: false,
            is_final: false,
            is_routine: false,
        }
    }

    pub fn routine(message: impl Into<Cow<'static, str>>) -> Failure {
        Failure {
            is_routine: true,
            ..Failure::passing(message)
        }
    }

    pub fn refusal(kind: LockErrorKind, message: impl Into<Cow<'static, str>>) -> Failure {
        Failure {
            kind,
            is_final: true,
            ..Failure::passing(message)
        }
    }

    pub fn in_doubt(self) -> Failure {
        Failure {
            may_have_run: true,
            ..self
        }
    }

    pub fn is_outage(&self) -> bool {
        self.kind == LockErrorKind::Unavailable && !self.is_routine
    }

    pub fn about(&self, key: Key) -> LockError {
        LockError::on(self.kind, key, self.message.clone())
    }
}

/// Which thread may carry out ops. The keeper always can, but waking it costs a lone caller half
/// of its speed.
#[derive(Clone, Copy, PartialEq)]
pub enum Via {
    Keeper,
    /// The current tokio runtime, whose caller stays to await the outcome.
    Runtime,
    /// The current thread, whose caller would block anyway.
    Thread,
}

pub enum Store {
    Memory(memory::Memory),
    Redis(Arc<redis::Redis>),
}
