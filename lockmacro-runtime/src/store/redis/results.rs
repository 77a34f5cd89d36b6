//! What became of some ops: an outcome, or another attempt for one that certainly did not run.

use super::Redis;
use super::node::Node;
use super::outage::News;
use crate::store::{Answers, Failure, Op, Ops, Outcome, Via};

const MOST_ATTEMPTS: u8 = 8;

#[derive(Default)]
pub struct Results {
    answers: Answers,
    again: Vec<(Op, Option<String>)>,
    news: News,
}

impl Results {
    pub fn for_ops(count: usize) -> Results {
        Results {
            answers: Answers::with_capacity(count),
            ..Results::default()
        }
    }

    /// May be called under a lock: an operator's reply wakes only a task of the keeper.
    pub fn add(&mut self, op: Op, outcome: Outcome) {
        self.news.add(&op, &outcome);
        op.conclude(outcome, &mut self.answers);
    }

    pub fn fail(&mut self, ops: impl IntoIterator<Item = Op>, failure: &Failure) {
        for op in ops {
            self.add(op, Outcome::Failed(failure.clone()));
        }
    }

    /// Without an address, the op is routed afresh.
    pub fn send_again(&mut self, mut op: Op, address: Option<String>) {
        op.detour.attempts += 1;
        op.detour.asking &= address.is_some();
        if op.detour.attempts > MOST_ATTEMPTS {
            let failure = Failure::passing("the servers keep redirecting the request");
            self.add(op, Outcome::Failed(failure));
        } else {
            self.again.push((op, address));
        }
    }

    /// Carries out what `node` answered. No lock of the store may be held.
    pub fn dispatch(mut self, redis: &Redis, node: &Node, via: Via) {
        node.take_note(redis, &self.news);
        if self.again.is_empty() {
            return self.deliver(redis, via);
        }
        let mut again = Ops::new();
        for (op, address) in std::mem::take(&mut self.again) {
            match address {
                Some(address) => redis.routes.redirect(redis, op, node, &address),
                None => again.push(op),
            }
        }
        self.deliver(redis, via);
        redis.submit(again, via);
    }

    /// Hands the outcomes to the table. `via` carries what the table asks next.
    pub fn deliver(self, redis: &Redis, via: Via) {
        if let Some(engine) = redis.engine.upgrade().filter(|_| !self.answers.is_empty()) {
            engine.answer(self.answers, via);
        }
    }
}
