//! Logs when a server stops working and when it is back, once each.

use parking_lot::Mutex;
use redis::ConnectionAddr;

use crate::observe;
use crate::store::{Failure, Op, Outcome, Verb};

/// What some outcomes show of the server.
#[derive(Default)]
pub struct News {
    /// The first that is the server's fault.
    pub failure: Option<Failure>,
    failed: Scope,
    granted: Scope,
}

/// A server that is out of memory still renews, so a renewal does not show that takes work again.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    #[default]
    Nothing,
    OtherOps,
    Takes,
}

impl News {
    pub fn add(&mut self, op: &Op, outcome: &Outcome) {
        let scope = match op.verb {
            Verb::Take(_) => Scope::Takes,
            _ => Scope::OtherOps,
        };
        match outcome {
            Outcome::Granted { .. } => self.granted = self.granted.max(scope),
            Outcome::Failed(failure) if failure.is_outage() => {
                self.failure.get_or_insert_with(|| failure.clone());
                self.failed = self.failed.max(scope);
            }
            _ => {}
        }
    }
}

/// What a server has failed since it last worked.
#[derive(Default)]
pub struct Outage(Mutex<Scope>);

impl Outage {
    pub fn learn(&self, news: &News, server: &ConnectionAddr) {
        let mut failed = self.0.lock();
        let before = *failed;
        let is_over = news.failure.is_none() && news.granted >= before;
        *failed = match is_over {
            true => Scope::Nothing,
            false => before.max(news.failed),
        };
        drop(failed);
        match &news.failure {
            Some(failure) if before == Scope::Nothing => observe::outage(server, &failure.message),
            None if is_over && before != Scope::Nothing => observe::recovery(server),
            _ => {}
        }
    }
}
