//! One server: its connections, and the supervisor that replaces those that go silent.
//!
//! The keeper's pipe can carry anything. A runtime that calls often also gets a *lane*, a pipe of
//! its own, so that its calls cross no threads. Renewals never use one.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisError, RedisResult};
use tokio::runtime::{Handle, Id};
use tokio::sync::watch::{Receiver, Sender};
use tokio::task::JoinSet;

use super::blocking::BlockingLanes;
use super::health::Health;
use super::outage::{News, Outage};
use super::pipe::Pipe;
use super::{Redis, errors, watch};
use crate::clock::{MILLI, SECOND, Time, real_now};
use crate::keeper;
use crate::store::{Failure, Op, Ops, Verb, Via};

pub const TICK: Time = 50 * MILLI;
/// The shortest time between two attempts to connect for one purpose.
pub const RECONNECT: Time = 100 * MILLI;
/// A runtime that lives for a call or two is not worth a connection.
pub const USES_BEFORE_LANE: u32 = 16;
pub const LANE_COOL_DOWN: Time = SECOND;

pub struct Node {
    pub redis: Weak<Redis>,
    pub client: Client,
    pub health: Mutex<Health>,
    pub is_subscribed: AtomicBool,
    pub blocking: BlockingLanes,
    // Every call reads these two, and must not write to memory that other threads' calls read.
    keepers_pipe: ArcSwapOption<Pipe>,
    lanes: ArcSwap<Lanes>,
    reconnect_at: Mutex<Time>,
    /// While false, no task of this node wakes up.
    is_active: Sender<bool>,
    /// Its opposite, which callers on many threads can read for free.
    is_asleep: AtomicBool,
    outage: Outage,
    _tasks: JoinSet<()>,
}

type Lanes = Vec<Arc<Pipe>>;

impl Node {
    pub fn new(redis: Weak<Redis>, client: Client) -> Arc<Node> {
        let is_active = Sender::new(false);
        Arc::new_cyclic(|node| {
            // Both sleep until the first op, by when `node` can be upgraded.
            let (mut tasks, keeper) = (JoinSet::new(), keeper::runtime());
            tasks.spawn_on(supervise(node.clone(), is_active.subscribe()), keeper);
            tasks.spawn_on(
                watch::run(node.clone(), client.clone(), is_active.subscribe()),
                keeper,
            );
            Node {
                redis,
                client,
                health: Mutex::default(),
                is_subscribed: AtomicBool::new(false),
                blocking: BlockingLanes::default(),
                keepers_pipe: ArcSwapOption::empty(),
                reconnect_at: Mutex::new(0),
                lanes: ArcSwap::default(),
                is_active,
                is_asleep: AtomicBool::new(true),
                outage: Outage::default(),
                _tasks: tasks,
            }
        })
    }

    pub fn send(self: &Arc<Node>, redis: &Redis, mut ops: Ops, via: Via) {
        let is_renewal = |op: &Op| matches!(op.verb, Verb::Renew(_));
        if via != Via::Keeper && ops.iter().any(is_renewal) {
            let renewals = ops.extract_if(.., |op| is_renewal(op)).collect();
            self.send(redis, renewals, Via::Keeper);
        }
        match via {
            _ if ops.is_empty() => {}
            Via::Runtime => self.offer_to_lane(&mut ops, redis),
            Via::Thread if !self.keepers_pipe_is(Pipe::is_crowded) => {
                self.blocking.offer(&mut ops, redis, self);
            }
            Via::Thread | Via::Keeper => {}
        }
        while !ops.is_empty() {
            if let Some(pipe) = &*self.keepers_pipe.load() {
                pipe.offer(&mut ops, redis, self);
            }
            if !ops.is_empty() {
                self.reconnect();
            }
        }
        // After queueing, because the supervisor looks for work after it has cleared the flag.
        if self.is_asleep.load(Ordering::SeqCst) && self.is_asleep.swap(false, Ordering::SeqCst) {
            self.is_active.send_replace(true);
        }
    }

    /// Gives the keeper a pipe, unless another thread just has.
    fn reconnect(self: &Arc<Node>) {
        let mut reconnect_at = self.reconnect_at.lock();
        if self.keepers_pipe_is(|pipe| pipe.closed_at().is_none()) {
            return;
        }
        let (pipe, now) = (Pipe::new(keeper::runtime(), self, true), real_now());
        let delay = reconnect_at.saturating_sub(now).min(RECONNECT);
        *reconnect_at = now + delay + RECONNECT;
        self.keepers_pipe.store(Some(pipe.clone()));
        drop(reconnect_at);
        pipe.start(keeper::runtime(), self.client.clone(), delay);
    }

    fn offer_to_lane(self: &Arc<Node>, ops: &mut Ops, redis: &Redis) {
        let Ok(runtime) = Handle::try_current() else {
            return;
        };
        let id = runtime.id();
        if let Some(lane) = self.lanes.load().iter().find(|lane| lane.runtime == id) {
            return lane.offer(ops, redis, self);
        }
        if id != keeper::runtime().id() && is_regular(id) && self.is_sound() {
            self.open_lane(&runtime);
        }
    }

    fn open_lane(self: &Arc<Node>, runtime: &Handle) {
        let lane = Pipe::new(runtime, self, false);
        let has_one = |lanes: &Lanes| lanes.iter().any(|other| other.runtime == lane.runtime);
        let before = self.lanes.rcu(|lanes| {
            let new = (!has_one(lanes)).then_some(&lane);
            lanes.iter().chain(new).cloned().collect::<Lanes>()
        });
        if !has_one(&before) {
            lane.start(runtime, self.client.clone(), 0);
        }
    }

    pub fn is_sound(&self) -> bool {
        self.keepers_pipe_is(Pipe::is_sound)
    }

    fn keepers_pipe_is(&self, test: fn(&Pipe) -> bool) -> bool {
        self.keepers_pipe.load().as_deref().is_some_and(test)
    }

    fn all_pipes(&self) -> Vec<Arc<Pipe>> {
        let mut pipes = self.lanes.load().to_vec();
        pipes.extend(self.keepers_pipe.load_full());
        pipes
    }

    /// Lets runtimes whose lane closed a while ago have a new one.
    fn forget_closed_lanes(&self) {
        let now = real_now();
        let is_kept =
            |lane: &&Arc<Pipe>| lane.closed_at().is_none_or(|at| now < at + LANE_COOL_DOWN);
        if !self.lanes.load().iter().all(|lane| is_kept(&lane)) {
            self.lanes
                .rcu(|lanes| lanes.iter().filter(is_kept).cloned().collect::<Lanes>());
        }
    }

    pub fn has_work(&self) -> bool {
        self.all_pipes().iter().any(|pipe| pipe.has_work())
    }

    /// Drops every connection, because the server behind them may be gone or demoted.
    pub fn reset(&self, failure: &Failure) {
        self.blocking.reset();
        for pipe in self.all_pipes() {
            pipe.close(failure);
        }
    }

    /// Logs the start and the end of an outage, and looks for a new primary during one.
    pub fn take_note(&self, redis: &Redis, news: &News) {
        let address = self.client.get_connection_info().addr();
        self.outage.learn(news, address);
        if let Some(failure) = &news.failure {
            redis.routes.doubt();
            // Behind one name, a new connection may reach the new primary.
            if errors::is_from_replica(failure) {
                self.reset(failure);
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.reset(&Failure::routine("the server no longer serves this key"));
    }
}

/// Counts a use of `runtime` by this thread, and says yes to every so many in a row.
fn is_regular(runtime: Id) -> bool {
    thread_local!(static USES: Cell<Option<(Id, u32)>> = const { Cell::new(None) });
    let earlier = USES.get().filter(|(id, _)| *id == runtime);
    let uses = earlier.map_or(1, |(_, uses)| uses + 1);
    USES.set(Some((runtime, uses % USES_BEFORE_LANE)));
    uses == USES_BEFORE_LANE
}

async fn supervise(node: Weak<Node>, mut is_active: Receiver<bool>) {
    while is_active.wait_for(|is_active| *is_active).await.is_ok() {
        tokio::time::sleep(Duration::from_nanos(TICK)).await;
        let Some((node, redis)) = upgrade(&node) else {
            return;
        };
        node.forget_closed_lanes();
        for pipe in node.all_pipes() {
            pipe.tick(&redis);
        }
        redis.routes.keep_fresh();
        let is_needed = || redis.has_keys() || node.has_work();
        if !is_needed() {
            node.is_active.send_replace(false);
            node.is_asleep.store(true, Ordering::SeqCst);
            if is_needed() {
                node.is_active.send_replace(true);
            }
        }
    }
}

pub fn upgrade(node: &Weak<Node>) -> Option<(Arc<Node>, Arc<Redis>)> {
    let node = node.upgrade()?;
    let redis = node.redis.upgrade()?;
    Some((node, redis))
}

/// With no timeouts, which would need the runtime's timer.
pub async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(None)
        .set_response_timeout(None);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
}

pub fn failure_of(client: &Client, error: &RedisError) -> Failure {
    let info = client.get_connection_info();
    errors::of_connection(error, info.addr(), info.redis_settings().password())
}
