//! One connection's life, on one runtime. Whatever is pending when its task runs is the next batch.
//!
//! The ops stay in shared state, not in the task, so that another thread can take them back when
//! the runtime is blocked or gone. The task uses no timer: the node's supervisor is its timeout.
//!
//! Others do the task's work where that saves waking it: callers that are few send their own
//! batches, and the waker that redis-rs calls with the replies reads them.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, MaybeDone, maybe_done};
use futures_util::task::AtomicWaker;
use parking_lot::{Mutex, MutexGuard};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, Value};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::task::coop::unconstrained;

use super::Redis;
use super::batch::{Batch, Session};
use super::inbox::Inbox;
use super::node::{self, Node, TICK};
use super::results::Results;
use crate::clock::{NEVER, Time, real_now};
use crate::store::{Failure, Ops, Via};

const MOST_BATCHES_IN_FLIGHT: usize = 16;

type Exchange = MaybeDone<BoxFuture<'static, RedisResult<Vec<Value>>>>;

pub struct Pipe {
    pub runtime: tokio::runtime::Id,
    redis: Weak<Redis>,
    node: Weak<Node>,
    task_waker: AtomicWaker,
    /// Apart from `state`, so that callers do not wait while a batch is written or read. It is
    /// locked second.
    inbox: Mutex<Inbox>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    in_flight: VecDeque<(Batch, Exchange)>,
    session: Session,
    /// The connection, and the waker for its replies, which keeps the pipe alive until it closes.
    link: Option<(MultiplexedConnection, Waker)>,
    closed_at: Option<Time>,
    /// Counted in ticks, so that a pause of this process is not held against the server.
    silent_for: Time,
    task: Option<AbortHandle>,
}

impl Pipe {
    pub fn new(runtime: &Handle, node: &Arc<Node>, is_keepers: bool) -> Arc<Pipe> {
        let (mut inbox, mut state) = (Inbox::default(), State::default());
        // Nobody waits for a lane to connect.
        inbox.is_open = is_keepers;
        state.session.is_keepers = is_keepers;
        Arc::new(Pipe {
            runtime: runtime.id(),
            redis: node.redis.clone(),
            node: Arc::downgrade(node),
            task_waker: AtomicWaker::new(),
            inbox: Mutex::new(inbox),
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
            match node::connect(&client).await {
                Ok(connection) => pipe.0.serve(connection).await,
                Err(error) => pipe.0.close(&node::failure_of(&client, &error)),
            }
        });
        let mut state = self.state.lock();
        if state.closed_at.is_some() {
            task.abort();
        }
        state.task = Some(task.abort_handle());
    }

    /// Takes `ops`, unless the pipe is closed or a lane that is still connecting.
    pub fn offer(&self, ops: &mut Ops, redis: &Redis, node: &Node) {
        let mut inbox = self.inbox.lock();
        if !inbox.is_open {
            return;
        }
        let (is_first, is_crowded) = (inbox.is_empty(), inbox.is_crowded());
        inbox.add(std::mem::take(ops));
        drop(inbox);
        if is_first && (is_crowded || !self.try_send(redis, node)) {
            self.task_waker.wake();
        }
    }

    /// Sends what is in the inbox. False if the task has work to do.
    fn try_send(&self, redis: &Redis, node: &Node) -> bool {
        self.state.try_lock().is_some_and(|mut state| {
            state.begin_exchanges(&self.inbox, redis, node);
            state.poll_exchanges().is_none()
        })
    }

    pub fn is_crowded(&self) -> bool {
        self.inbox.lock().is_crowded()
    }

    pub fn closed_at(&self) -> Option<Time> {
        self.state.lock().closed_at
    }

    pub fn is_sound(&self) -> bool {
        let state = self.state.lock();
        state.session.is_vetted && state.closed_at.is_none()
    }

    pub fn has_work(&self) -> bool {
        self.state.lock().has_work(&self.inbox)
    }

    /// Closes the pipe if it has owed an answer for too long.
    pub fn tick(&self, redis: &Redis) {
        let mut state = self.state.lock();
        if !state.has_work(&self.inbox) {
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
        let unsent = self.inbox.lock().close();
        let in_flight = std::mem::take(&mut state.in_flight);
        let _link = state.link.take();
        let (task, is_keepers) = (state.task.take(), state.session.is_keepers);
        drop(state);
        task.iter().for_each(AbortHandle::abort);

        // A lane's trouble may be its runtime's. The keeper's retry tells whether the server has any.
        let mut failure = failure.clone();
        if !is_keepers {
            (failure.is_routine, failure.is_final) = (true, false);
        }
        let mut results = Results::default();
        results.fail(unsent.into_iter().flatten(), &failure);
        for (batch, _) in in_flight {
            batch.fail(&failure, &mut results);
        }
        match (self.redis.upgrade(), self.node.upgrade()) {
            (Some(redis), Some(node)) => results.dispatch(&redis, &node, Via::Keeper),
            (Some(redis), None) => results.deliver(&redis, Via::Keeper),
            (None, _) => {}
        }
    }

    /// Runs until closing the pipe aborts it.
    async fn serve(self: &Arc<Pipe>, connection: MultiplexedConnection) {
        {
            let mut state = self.state.lock();
            if state.closed_at.is_none() {
                state.link = Some((connection, self.clone().into()));
                state.silent_for = 0;
                self.inbox.lock().is_open = true;
            }
        }
        let mut has_yielded = false;
        poll_fn(|context| {
            self.task_waker.register(context.waker());
            // tokio runs a task that was just woken next, so without this each batch would be one op.
            has_yielded = !has_yielded && self.inbox.lock().is_filling();
            if has_yielded {
                context.waker().wake_by_ref();
            } else if let Some((node, redis)) = node::upgrade(&self.node) {
                (self.state.lock()).begin_exchanges(&self.inbox, &redis, &node);
                self.pass_on_answers(&redis, &node);
            }
            Poll::Pending
        })
        .await
    }

    fn pass_on_answers(&self, redis: &Redis, node: &Node) {
        let mut state = self.state.lock();
        while let Some(answered) = state.poll_exchanges() {
            let exchange = Pin::new(&mut state.in_flight[answered].1);
            let replies = match exchange.take_output().expect("it is done") {
                Ok(replies) => replies,
                Err(error) => {
                    // Nobody may poll this exchange again.
                    state.link = None;
                    drop(state);
                    return self.close(&node::failure_of(&node.client, &error));
                }
            };
            let (batch, _) = state.in_flight.remove(answered).expect("it is there");
            state.silent_for = 0;
            let results = batch.decode(replies, redis, node, &mut state.session);
            MutexGuard::unlocked(&mut state, || results.dispatch(redis, node, Via::Runtime));
            // Left to the task, which gives the callers that were just woken time to join in.
            if !self.inbox.lock().is_empty() {
                self.task_waker.wake();
            }
        }
    }
}

impl Wake for Pipe {
    fn wake(self: Arc<Pipe>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Pipe>) {
        // Whoever has the lock may have looked already, and may be this very thread.
        if self.state.is_locked() {
            self.task_waker.wake();
        } else if let Some((node, redis)) = node::upgrade(&self.node) {
            self.pass_on_answers(&redis, &node);
        }
    }
}

impl State {
    fn has_work(&self, inbox: &Mutex<Inbox>) -> bool {
        !self.in_flight.is_empty() || !inbox.lock().is_empty()
    }

    /// Makes batches of what is in the inbox. Each is sent when it is first polled.
    fn begin_exchanges(&mut self, inbox: &Mutex<Inbox>, redis: &Redis, node: &Node) {
        let Some((connection, _)) = &self.link else {
            return;
        };
        while self.in_flight.len() < MOST_BATCHES_IN_FLIGHT {
            let Some(ops) = inbox.lock().take(self.in_flight.len()) else {
                break;
            };
            let (batch, commands) = Batch::new(ops, redis, node, &mut self.session);
            // Else tokio could put the send off, and call the waker from inside its scheduler.
            let exchange = unconstrained(commands.send(connection.clone()));
            self.in_flight
                .push_back((batch, maybe_done(exchange.boxed())));
        }
    }

    /// Finds a batch that has been answered.
    fn poll_exchanges(&mut self) -> Option<usize> {
        let context = &mut Context::from_waker(&self.link.as_ref()?.1);
        let mut exchanges = self.in_flight.iter_mut().map(|(_, exchange)| exchange);
        exchanges.position(|exchange| exchange.poll_unpin(context).is_ready())
    }
}

struct CloseOnDrop(Arc<Pipe>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        // tokio panics on a runtime without I/O, and would again.
        if std::thread::panicking() && state.link.is_none() && !state.session.is_keepers {
            state.closed_at.get_or_insert(NEVER);
        }
        drop(state);
        self.0
            .close(&Failure::routine("the connection's runtime was dropped"));
    }
}
