use std::time::Duration;

use crate::Mode;

/// What [`Locker::inspect`](crate::Locker::inspect) found under a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockStatus {
    /// The leases in force. Readers that asked at the same moment in one process share one.
    pub holders: Vec<Holder>,
    /// The queue, first in line first. A process has one place, however many of its calls wait.
    pub waiters: Vec<Holder>,
    /// The stored value, if another kind of client holds the key.
    pub foreign: Option<String>,
}

/// A process that holds a key or waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Its machine's name.
    pub host: String,
    /// Its process id.
    pub pid: u32,
    /// What it asked for.
    pub mode: Mode,
    /// How long its lease or place lasts unless renewed.
    pub time_left: Duration,
}
