//! One connection's life, on one runtime. Whatever is pending when its task runs is the next batch.
//!
//! The ops stay in shared state, not in the task, so that another thread can take them back when
//! the runtime is blocked or gone. The task uses no timer: the node's supervisor is its timeout.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, RedisError, RedisResult, Value};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::Redis;
use super::batch::{self, Batch, Session};
use super::node::{Node, TICK};
use super::results::Results;
use crate::clock::{NEVER, Time, real_now};
use crate::store::{Failure, Op, Ops, Via};

const MOST_BATCHES_IN_FLIGHT: usize = 16;

type Exchange = MaybeDone<BoxFuture<'static, RedisResult<Vec<Value>>>>;

pub struct Pipe {
    pub runtime: tokio::runtime::Id,
    redis: Weak<Redis>,
    node: Weak<Node>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Op>,
    in_flight: VecDeque<(Batch, Exchange)>,
    session: Session,
    connection: Option<MultiplexedConnection>,
    /// Whether the last batch had the company of other callers' ops, so that the next one may too.
    is_crowded: bool,
    offers_queued: usize,
    has_yielded: bool,
    closed_at: Option<Time>,
    /// Counted in ticks, so that a pause of this process is not held against the server.
    silent_for: Time,
    /// The task's waker, while the task is waiting.
    waker: Option<Waker>,
    task: Option<AbortHandle>,
}

impl Pipe {
    pub fn new(runtime: &Handle, node: &Arc<Node>, is_keepers: bool) -> Arc<Pipe> {
        let mut state = State::default();
        state.session.is_keepers = is_keepers;
        Arc::new(Pipe {
            runtime: runtime.id(),
            redis: node.redis.clone(),
            node: Arc::downgrade(node),
            state: Mutex::new(state),
        })
    }

    /// No lock of the store may be held: a runtime that is shutting down drops the task at once.
    pub fn start(self: &Arc<Pipe>, runtime: &Handle, client: redis::Client, delay: Time) {
        let pipe = CloseOnDrop(self.clone());
        let task = runtime.spawn(async move {
            if delay > 0 {
                tokio::time::sleep(std::time::Duration::from_nanos(delay)).await;
            }
            let error = match super::node::connect(&client).await {
                Ok(connection) => pipe.0.serve(connection).await,
                Err(error) => error,
            };
            pipe.0.close(&super::node::failure_of(&client, &error));
        });
        let mut state = self.state.lock();
        if state.closed_at.is_some() {
            task.abort();
        }
        state.task = Some(task.abort_handle());
    }

    /// Moves `ops` into the queue, unless the pipe is closed or a lane that is still connecting.
    pub fn offer(&self, ops: &mut Ops, redis: &Redis, node: &Node) {
        let mut state = self.state.lock();
        if state.closed_at.is_some() || state.connection.is_none() && !state.session.is_keepers {
            return;
        }
        let is_alone = !state.is_crowded && !state.has_work();
        state.queue.extend(ops.drain(..));
        state.offers_queued += 1;
        let Some(waker) = state.waker.take() else {
            return;
        };
        // A lone caller does the task's work itself. One more hop between tasks would be more than
        // tokio keeps on one thread.
        if is_alone
            && state
                .advance(&mut Context::from_waker(&waker), redis, node)
                .is_none()
        {
            state.waker = Some(waker);
        } else {
            drop(state);
            waker.wake();
        }
    }

    pub fn closed_at(&self) -> Option<Time> {
        self.state.lock().closed_at
    }

    pub fn is_sound(&self) -> bool {
        let state = self.state.lock();
        state.session.is_vetted && state.closed_at.is_none()
    }

    pub fn has_work(&self) -> bool {
        self.state.lock().has_work()
    }

    /// Closes the pipe if it has owed an answer for too long.
    pub fn tick(&self, redis: &Redis) {
        let mut state = self.state.lock();
        if !state.has_work() {
            state.silent_for = 0;
            return;
        }
        let settings = &redis.settings;
        let batches = state
            .in_flight
            .iter()
            .map(|(batch, _)| batch.patience(redis))
            .min();
        let mut patience = batches.unwrap_or(settings.connection_patience());
        if !state.session.is_keepers {
            patience = patience.min(settings.lane_patience());
        }
        let is_stalled = state.silent_for >= patience;
        state.silent_for += TICK;
        drop(state);
        if is_stalled {
            self.close(&Failure::passing("the server did not answer in time"));
        }
    }

    pub fn close(&self, failure: &Failure) {
        let mut state = self.state.lock();
        state.closed_at.get_or_insert_with(real_now);
        let queue = std::mem::take(&mut state.queue);
        let in_flight = std::mem::take(&mut state.in_flight);
        let _connection = state.connection.take();
        let (task, is_keepers) = (state.task.take(), state.session.is_keepers);
        drop(state);
        task.iter().for_each(AbortHandle::abort);

        // A lane's trouble may be its runtime's. The keeper's retry tells whether the server has any.
        let mut failure = failure.clone();
        if !is_keepers {
            (failure.is_routine, failure.is_final) = (true, false);
        }
        let mut results = Results::default();
        results.fail(queue, &failure);
        for (batch, _) in in_flight {
            batch.fail(&failure, &mut results);
        }
        match (self.redis.upgrade(), self.node.upgrade()) {
            (Some(redis), Some(node)) => results.dispatch(&redis, &node, Via::Keeper),
            (Some(redis), None) => redis.deliver(results.outcomes, Via::Keeper),
            (None, _) => {}
        }
    }

    async fn serve(&self, connection: MultiplexedConnection) -> RedisError {
        {
            let mut state = self.state.lock();
            if state.closed_at.is_none() {
                (state.connection, state.silent_for) = (Some(connection), 0);
            }
        }
        poll_fn(|context| self.poll_batches(context)).await
    }

    fn poll_batches(&self, context: &mut Context) -> Poll<RedisError> {
        // Without them, the node is being dropped, which closes this pipe.
        let (Some(redis), Some(node)) = (self.redis.upgrade(), self.node.upgrade()) else {
            return Poll::Pending;
        };
        loop {
            let mut state = self.state.lock();
            state.waker = None;
            // tokio runs a task that was just woken next, so without this each batch would be one op.
            let is_filling = state.is_crowded && (1..batch::CAPACITY).contains(&state.queue.len());
            if is_filling && !std::mem::replace(&mut state.has_yielded, true) {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            state.has_yielded = false;
            let Some(answered) = state.advance(context, &redis, &node) else {
                state.waker = Some(context.waker().clone());
                return Poll::Pending;
            };
            let exchange = Pin::new(&mut state.in_flight[answered].1);
            let replies = match exchange.take_output().expect("it is done") {
                Ok(replies) => replies,
                Err(error) => return Poll::Ready(error),
            };
            let (batch, _) = state.in_flight.remove(answered).expect("it is there");
            state.silent_for = 0;
            let results = batch.decode(replies, &redis, &node, &mut state.session);
            drop(state);
            results.dispatch(&redis, &node, Via::Runtime);
        }
    }
}

impl State {
    fn has_work(&self) -> bool {
        !self.queue.is_empty() || !self.in_flight.is_empty()
    }

    /// Sends what is queued, and finds a batch that has been answered.
    fn advance(&mut self, context: &mut Context, redis: &Redis, node: &Node) -> Option<usize> {
        let connection = self.connection.as_ref()?;
        while !self.queue.is_empty() && self.in_flight.len() < MOST_BATCHES_IN_FLIGHT {
            self.is_crowded =
                std::mem::take(&mut self.offers_queued) != 1 || !self.in_flight.is_empty();
            let ops = self.queue.drain(..batch::CAPACITY.min(self.queue.len()));
            let (batch, pipeline) = Batch::new(ops, redis, node, &mut self.session);
            let exchange = maybe_done(exchange(connection.clone(), pipeline).boxed());
            self.in_flight.push_back((batch, exchange));
        }
        let mut exchanges = self.in_flight.iter_mut().map(|(_, exchange)| exchange);
        exchanges.position(|exchange| exchange.poll_unpin(context).is_ready())
    }
}

async fn exchange(
    mut connection: MultiplexedConnection,
    pipeline: Pipeline,
) -> RedisResult<Vec<Value>> {
    if pipeline.is_empty() {
        return Ok(Vec::new());
    }
    connection
        .send_packed_commands(&pipeline, 0, pipeline.len())
        .await
}

struct CloseOnDrop(Arc<Pipe>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        // tokio panics on a runtime without I/O, and would again.
        if std::thread::panicking() && state.connection.is_none() && !state.session.is_keepers {
            state.closed_at = Some(NEVER);
        }
        drop(state);
        self.0
            .close(&Failure::routine("the connection's runtime was dropped"));
    }
}
