//! A cluster of three shards.

use redis::{FromRedisValue, Value};

use crate::server::{ADMIN, address_list};
use crate::{Config, Port, Server, wait_for, wait_until};

const SLOTS: usize = 16_384;

/// Three primaries, each with or without a replica. A shard keeps its number through failovers.
pub struct Cluster {
    /// Node `n` belongs to shard `n % SHARDS`.
    nodes: Vec<Server>,
    bus_ports: Vec<Port>,
    config: Config,
}

impl Cluster {
    /// The number of shards.
    pub const SHARDS: usize = 3;

    /// Starts three primaries.
    pub fn start() -> Self {
        Self::with(Config::new(), false)
    }

    /// Starts three primaries with a replica each.
    pub fn with_replicas() -> Self {
        Self::with(Config::new(), true)
    }

    /// Starts a cluster with a password, TLS or proxies.
    pub fn with(config: Config, replicas: bool) -> Self {
        let count = if replicas {
            2 * Self::SHARDS
        } else {
            Self::SHARDS
        };
        let bus_ports: Vec<Port> = (0..count).map(|_| Port::reserve()).collect();
        let nodes = bus_ports
            .iter()
            .map(|bus_port| start_node(&config, bus_port))
            .collect();
        let cluster = Self {
            nodes,
            bus_ports,
            config,
        };
        cluster.form();
        cluster.settle();
        cluster
    }

    fn form(&self) {
        let (primaries, replicas) = self.nodes.split_at(Self::SHARDS);
        for (shard, primary) in primaries.iter().enumerate() {
            let first = (SLOTS * shard / Self::SHARDS).to_string();
            let last = (SLOTS * (shard + 1) / Self::SHARDS - 1).to_string();
            primary.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]);
            primary.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(shard + 1).to_string()]);
        }
        for (index, (node, bus_port)) in self.nodes.iter().zip(&self.bus_ports).enumerate() {
            let (port, bus_port) = (node.port().to_string(), bus_port.number().to_string());
            for earlier in &self.nodes[..index] {
                earlier.query::<()>(&["CLUSTER", "MEET", self.config.host(), &port, &bus_port]);
            }
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            let id = node_id(primary);
            wait_until("the replica knows its primary", || {
                replica
                    .try_query::<()>(&["CLUSTER", "REPLICATE", &id])
                    .is_ok()
            });
        }
    }

    /// Waits until the running nodes agree on a healthy cluster and every replica is in step.
    pub fn settle(&self) {
        let replicas = self.running().count() - Self::SHARDS;
        wait_until("the cluster is whole", || {
            let owners: Vec<_> = self.running().map(slot_owners).collect();
            owners.iter().all(|view| *view == owners[0])
                && self
                    .running()
                    .filter(|node| node.is_replica_in_step())
                    .count()
                    == replicas
                && self.running().all(|node| {
                    let state: String = node.query(&["CLUSTER", "INFO"]);
                    let peers: String = node.query(&["CLUSTER", "NODES"]);
                    let healthy = |peer: &&str| peer.contains("slave") && !peer.contains("fail");
                    state.contains("cluster_state:ok")
                        && state.contains("cluster_slots_ok:16384")
                        && peers.lines().filter(healthy).count() == replicas
                })
        });
    }

    /// A `redis+cluster://` URL with all that a locker needs. It lists the first three nodes.
    pub fn url(&self) -> String {
        self.config
            .url("+cluster", &address_list(&self.nodes[..Self::SHARDS]))
    }

    /// Every node; the first three began as the primaries of shards 0, 1 and 2.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// The shard's present primary.
    pub fn primary(&self, shard: usize) -> &Server {
        wait_for("the shard has one primary", || {
            let mut primaries = self.members(shard).filter(|node| node.is_primary());
            primaries.next().filter(|_| primaries.next().is_none())
        })
    }

    /// The shard's present replica.
    pub fn replica(&self, shard: usize) -> &Server {
        let primary = self.primary(shard).port();
        self.members(shard)
            .find(|node| node.port() != primary)
            .expect("the cluster has replicas")
    }

    /// The slot of a Redis key, such as `goods_7_lock`.
    pub fn slot(&self, key: &str) -> u16 {
        self.any_node().query(&["CLUSTER", "KEYSLOT", key])
    }

    /// The shard that serves a Redis key.
    pub fn shard_of(&self, key: &str) -> usize {
        self.shard_of_slot(self.slot(key))
    }

    /// Runs one command on the primary that serves `key`.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, key: &str, command: &[&str]) -> T {
        self.primary(self.shard_of(key)).query(command)
    }

    /// Every key on every primary, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = (0..Self::SHARDS)
            .flat_map(|shard| self.primary(shard).keys())
            .collect();
        keys.sort();
        keys
    }

    /// Moves a slot and its keys to shard `to`.
    pub fn move_slot(&self, slot: u16, to: usize) {
        self.move_slot_with(slot, to, || {});
    }

    /// As [`Cluster::move_slot`], calling `midway` twice while the slot is open on both shards:
    /// before its keys have moved, and after.
    pub fn move_slot_with(&self, slot: u16, to: usize, mut midway: impl FnMut()) {
        let from = self.shard_of_slot(slot);
        if from == to {
            return;
        }
        let (source, target, slot) = (self.primary(from), self.primary(to), slot.to_string());
        let set_slot = |node: &Server, state, peer: &Server| {
            node.query::<()>(&["CLUSTER", "SETSLOT", &slot, state, &node_id(peer)]);
        };
        set_slot(target, "IMPORTING", source);
        set_slot(source, "MIGRATING", target);
        midway();
        let port = target.port().to_string();
        wait_until("the slot's keys have moved", || {
            let keys: Vec<String> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]);
            for key in &keys {
                let host = self.config.host();
                source.query::<()>(&[
                    "MIGRATE", host, &port, key, "0", "60000", "AUTH2", ADMIN, ADMIN,
                ]);
            }
            keys.is_empty()
        });
        midway();
        set_slot(target, "NODE", target);
        for shard in (0..Self::SHARDS).filter(|&shard| shard != to) {
            set_slot(self.primary(shard), "NODE", target);
        }
        self.settle();
    }

    /// Has the shard's primary and replica swap roles, as for planned maintenance.
    pub fn fail_over(&self, shard: usize) {
        let replica = self.replica(shard);
        wait_until("the replica takes over", || {
            // A failover that has not finished in five seconds is abandoned, so ask again.
            _ = replica.try_query::<()>(&["CLUSTER", "FAILOVER"]);
            (0..200).any(|_| {
                std::thread::sleep(std::time::Duration::from_millis(25));
                replica.is_primary()
            })
        });
        self.settle();
    }

    /// Kills the shard's primary, waits until its replica has been elected, and brings the old
    /// primary back empty as a replica.
    pub fn crash_primary(&self, shard: usize) {
        let (old, replica) = (self.primary(shard), self.replica(shard));
        old.stop();
        wait_until("the replica is elected", || replica.is_primary());
        self.settle();
        old.restart();
        self.settle();
    }

    fn shard_of_slot(&self, slot: u16) -> usize {
        let owners = slot_owners(self.any_node());
        let (.., id) = owners
            .iter()
            .find(|(first, last, _)| (*first..=*last).contains(&slot))
            .expect("every slot is served");
        let index = self
            .nodes
            .iter()
            .position(|node| node.is_running() && node_id(node) == *id);
        index.expect("the owner is one of the nodes") % Self::SHARDS
    }

    fn members(&self, shard: usize) -> impl Iterator<Item = &Server> {
        self.nodes.iter().skip(shard).step_by(Self::SHARDS)
    }

    fn running(&self) -> impl Iterator<Item = &Server> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    fn any_node(&self) -> &Server {
        self.running().next().expect("a node runs")
    }
}

fn start_node(config: &Config, bus_port: &Port) -> Server {
    let arguments = format!(
        "--cluster-enabled yes --cluster-port {} --cluster-announce-ip {} \
         --cluster-node-timeout 3000 --cluster-require-full-coverage no \
         --cluster-allow-replica-migration no --cluster-replica-validity-factor 0",
        bus_port.number(),
        config.host(),
    );
    let mut config = config.clone();
    config
        .args
        .splice(..0, arguments.split(' ').map(String::from));
    Server::with(config)
}

fn node_id(node: &Server) -> String {
    node.query(&["CLUSTER", "MYID"])
}

/// First slot, last slot and the primary's id for each range, as `node` sees them.
fn slot_owners(node: &Server) -> Vec<(u16, u16, String)> {
    let number = |value: &Value| u16::from_redis_value_ref(value).expect("a slot");
    let ranges: Vec<Vec<Value>> = node.query(&["CLUSTER", "SLOTS"]);
    let owner = |range: &Vec<Value>| {
        let primary = range[2].as_sequence().expect("a node's address");
        let id = String::from_redis_value_ref(&primary[2]).expect("a node's id");
        (number(&range[0]), number(&range[1]), id)
    };
    ranges.iter().map(owner).collect()
}
