use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, io};

use crate::store::Key;

/// Why a locked call gave no value. [`kind`](Self::kind) tells whether its body started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockError {
    kind: LockErrorKind,
    key: Key,
    message: Cow<'static, str>,
}

/// The kinds of [`LockError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockErrorKind {
    /// The lock is held or queued for, and any wait ran out. The body did not start.
    Busy,
    /// The store did not answer, or refused. The body did not start.
    Unavailable,
    /// A key, duration or setting is wrong or missing. The body did not start.
    Invalid,
    /// The lease ended under the body, whose effects are unknown.
    Lost,
}

impl LockError {
    /// Builds an error, for example to test how your code handles it.
    pub fn new(
        kind: LockErrorKind,
        key: impl Into<Arc<str>>,
        message: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self::on(kind, Key::from(&*key.into()), message)
    }

    pub(crate) fn on(kind: LockErrorKind, key: Key, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            key,
            message: message.into(),
        }
    }

    pub(crate) fn bad_setting(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(LockErrorKind::Invalid, "", message)
    }

    pub(crate) fn caused_by(self, source: &str) -> Self {
        Self::on(self.kind, self.key, format!("{source}: {}", self.message))
    }

    pub(crate) fn about(self, key: Key) -> Self {
        Self { key, ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> LockErrorKind {
        self.kind
    }

    /// The key concerned, without prefix and suffix. Empty if the error is about no key.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl LockErrorKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Busy => "busy",
            Self::Unavailable => "unavailable",
            Self::Invalid => "invalid",
            Self::Lost => "lost",
        }
    }
}

impl fmt::Display for LockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, message) = (self.kind.name(), &self.message);
        match &*self.key {
            "" => write!(f, "lock {kind}: {message}"),
            key => write!(f, "lock {key:?} {kind}: {message}"),
        }
    }
}

impl std::error::Error for LockError {}

impl From<LockError> for io::Error {
    fn from(error: LockError) -> Self {
        let kind = match error.kind {
            LockErrorKind::Busy => io::ErrorKind::ResourceBusy,
            LockErrorKind::Unavailable => io::ErrorKind::NotConnected,
            LockErrorKind::Invalid => io::ErrorKind::InvalidInput,
            // Not `Interrupted`, which callers retry blindly.
            LockErrorKind::Lost => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}
