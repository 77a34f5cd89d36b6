//! Learns the primaries from Sentinel or from the cluster, and learns them again when in doubt.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Client, RedisResult};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Redis;
use super::node::{self, Node, RECONNECT};
use super::results::Results;
use crate::clock::{MILLI, Time, real_now};
use crate::settings::{Address, Directory, Lister, client_for};
use crate::store::{Failure, Op, Ops, Via};
use crate::{keeper, observe};

/// While locks are in use, the primaries are looked up this often even if nothing fails.
const FRESH_FOR: Time = 500 * MILLI;
/// How long one source has to itself before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(100);

/// A primary, and the key slots that it serves. Sentinel's serves them all.
pub struct Shard {
    pub slots: std::ops::RangeInclusive<u16>,
    pub primary: Address,
    pub has_replica: bool,
}

pub struct Discovery {
    redis: Weak<Redis>,
    directory: Arc<Directory>,
    map: Mutex<Map>,
    wanted: Arc<Notify>,
    stale_at: AtomicU64,
    _task: JoinSet<()>,
}

#[derive(Default)]
struct Map {
    /// In order of slots.
    shards: Vec<(Shard, Arc<Node>)>,
    nodes: HashMap<Address, Arc<Node>>,
    /// Why the last look-up failed, if it did.
    failure: Option<Failure>,
}

impl Discovery {
    pub fn new(redis: Weak<Redis>, directory: Directory) -> Discovery {
        let (directory, wanted) = (Arc::new(directory), Arc::new(Notify::new()));
        let mut task = JoinSet::new();
        task.spawn_on(
            run(redis.clone(), directory.clone(), wanted.clone()),
            keeper::runtime(),
        );
        Discovery {
            redis,
            directory,
            map: Mutex::default(),
            wanted,
            stale_at: AtomicU64::new(0),
            _task: task,
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.directory.lister.is_cluster()
    }

    pub fn refresh(&self) {
        self.stale_at
            .store(real_now() + FRESH_FOR, Ordering::Relaxed);
        self.wanted.notify_one();
    }

    pub fn keep_fresh(&self) {
        if self.stale_at.load(Ordering::Relaxed) <= real_now() {
            self.refresh();
        }
    }

    pub fn send(&self, redis: &Redis, ops: Ops, via: Via) {
        self.keep_fresh();
        let (mut routed, mut unrouted) = (Vec::<(Arc<Node>, Ops)>::new(), None::<Results>);
        let map = self.map.lock();
        for op in ops {
            let slot = self.slot(redis, &op);
            let position = map
                .shards
                .partition_point(|(shard, _)| *shard.slots.end() < slot);
            let Some((_, node)) = map
                .shards
                .get(position)
                .filter(|(shard, _)| shard.slots.contains(&slot))
            else {
                let unknown = || Failure::routine("no primary is known for this key");
                let failure = map.failure.clone().unwrap_or_else(unknown);
                unrouted.get_or_insert_default().fail([op], &failure);
                continue;
            };
            match routed
                .iter_mut()
                .find(|(other, _)| Arc::ptr_eq(node, other))
            {
                Some((_, ops)) => ops.push(op),
                None => routed.push((node.clone(), vec![op])),
            }
        }
        drop(map);
        // A thread would visit the nodes one by one.
        let via = if via == Via::Thread && routed.len() > 1 {
            Via::Keeper
        } else {
            via
        };
        for (node, ops) in routed {
            node.send(redis, ops, via);
        }
        if let Some(unrouted) = unrouted {
            self.refresh();
            unrouted.deliver(redis, Via::Keeper);
        }
    }

    #[cfg_attr(not(feature = "cluster"), allow(unused_variables))]
    fn slot(&self, redis: &Redis, op: &Op) -> u16 {
        #[cfg(feature = "cluster")]
        if self.is_cluster() {
            return super::cluster::slot(&redis.settings.full_name(&op.key));
        }
        0
    }

    pub fn redirect(&self, redis: &Redis, op: Op, from: &Node, address: &str) {
        if !op.detour.asking {
            self.refresh();
        }
        let (host, port) = address.rsplit_once(':').unwrap_or_default();
        let address = Address::seen_from(&from.client, host, port.parse().unwrap_or_default());
        let node = self.node(&mut self.map.lock(), &address);
        node.send(redis, vec![op], Via::Keeper);
    }

    fn node(&self, map: &mut Map, address: &Address) -> Arc<Node> {
        let new = || {
            Node::new(
                self.redis.clone(),
                client_for(&self.directory.primary, address),
            )
        };
        map.nodes.entry(address.clone()).or_insert_with(new).clone()
    }

    /// Returns whether some slot has a new primary.
    fn install(&self, mut shards: Vec<Shard>) -> bool {
        shards.sort_by_key(|shard| *shard.slots.start());
        let mut map = self.map.lock();
        let (old, mut has_changed) = (std::mem::take(&mut map.shards), false);
        for shard in shards {
            let node = self.node(&mut map, &shard.primary);
            let mut health = node.health.lock();
            health.has_known_replica = shard.has_replica;
            if !old.iter().any(|(_, known)| Arc::ptr_eq(known, &node)) {
                has_changed = true;
                // As after a restart, holders get time to learn whether the new primary has their keys.
                if !old.is_empty() {
                    health.hold_back(real_now());
                }
            }
            drop(health);
            map.shards.push((shard, node));
        }
        map.failure = None;
        // A node that is importing its first slot is in no shard yet.
        let Map { shards, nodes, .. } = &mut *map;
        let is_retired = |address: &Address, node: &mut Arc<Node>| {
            let is_listed = shards.iter().any(|(shard, _)| shard.primary == *address);
            !is_listed && (has_changed || !node.has_work())
        };
        let retired: Vec<_> = nodes.extract_if(is_retired).collect();
        // Dropping a node fails its ops, which the table may send again at once.
        drop(map);
        drop((old, retired));
        has_changed
    }
}

async fn run(redis: Weak<Redis>, directory: Arc<Directory>, wanted: Arc<Notify>) {
    let mut sources = Sources {
        addresses: directory.seeds.clone(),
        connection: None,
        directory,
    };
    loop {
        wanted.notified().await;
        let pause = sleep(Duration::from_nanos(RECONNECT));
        let Some(patience) = redis
            .upgrade()
            .map(|redis| redis.settings.connection_patience())
        else {
            return;
        };
        let found = sources.look_up(Duration::from_nanos(patience)).await;
        if let Some(redis) = redis.upgrade()
            && let super::routes::Routes::Discovered(discovery) = &redis.routes
        {
            match found {
                Ok(shards) => discovery.install(shards).then(|| redis.recheck()),
                Err(mut failure) => {
                    let name = sources.directory.lister.name();
                    failure.message = format!("asking the {name}: {}", failure.message).into();
                    let earlier = discovery.map.lock().failure.replace(failure.clone());
                    earlier
                        .is_none()
                        .then(|| observe::outage(&name, &failure.message))
                }
            };
        }
        pause.await;
    }
}

/// The servers that can be asked.
struct Sources {
    directory: Arc<Directory>,
    /// The one that answered last comes first.
    addresses: Vec<Address>,
    connection: Option<MultiplexedConnection>,
}

impl Sources {
    async fn look_up(&mut self, patience: Duration) -> Result<Vec<Shard>, Failure> {
        let (directory, mut connection) = (&self.directory, self.connection.take());
        let mut attempts: FuturesUnordered<_> = (0..)
            .zip(self.addresses.clone())
            .map(|(position, address)| {
                let connection = connection.take();
                async move {
                    sleep(HEAD_START * position.min(5)).await;
                    let client = client_for(&directory.source, &address);
                    let answer =
                        timeout(patience, ask(&directory.lister, &client, connection)).await;
                    let silence = || Failure::passing(format!("{address} did not answer in time"));
                    let answer = answer.map_err(|_| silence())?;
                    let (connection, shards) =
                        answer.map_err(|error| node::failure_of(&client, &error))?;
                    Ok::<_, Failure>((position, connection, shards?))
                }
            })
            .collect();
        let mut failure = None::<Failure>;
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok((position, connection, shards)) => {
                    self.addresses.rotate_left(position as usize);
                    self.connection = Some(connection);
                    // A cluster's seeds may all be gone one day.
                    for shard in shards.iter().filter(|_| directory.lister.is_cluster()) {
                        if !self.addresses.contains(&shard.primary) {
                            self.addresses.push(shard.primary.clone());
                        }
                    }
                    return Ok(shards);
                }
                Err(new) => failure = failure.filter(|old| old.is_final).or(Some(new)),
            }
        }
        Err(failure.expect("a URL names at least one server"))
    }
}

async fn ask(
    lister: &Lister,
    client: &Client,
    connection: Option<MultiplexedConnection>,
) -> RedisResult<(MultiplexedConnection, Result<Vec<Shard>, Failure>)> {
    let mut connection = match connection {
        Some(connection) => connection,
        None => node::connect(client).await?,
    };
    let shards = match lister {
        #[cfg(feature = "sentinel")]
        Lister::Sentinel { service } => {
            super::sentinel::shards(&mut connection, client, service).await?
        }
        #[cfg(feature = "cluster")]
        Lister::Cluster => super::cluster::shards(&mut connection, client).await?,
    };
    Ok((connection, shards))
}
