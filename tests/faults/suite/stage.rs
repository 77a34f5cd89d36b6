//! The servers and proxies of one run, and the faults that strike them.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use testkit::{Cluster, Config, Mishap, Proxy, Sentinel, Server, Signal, wait_until};

use super::crew::WORKERS;
use super::job::key_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillWorker,
    FreezeWorker,
    Delay,
    Silence,
    Reject,
    BlackHole,
    CutBeforeRequest,
    CutBeforeReply,
    SwallowReply,
    StallRequest,
    ClientKill,
    ScriptFlush,
    BusyServer,
    OutOfMemory,
    FreezeServer,
    Restart,
    Failover,
    CrashPrimary,
    Reshard,
}

pub enum Stage {
    /// Each worker has its own proxy, so a network fault cuts it off from the others.
    OneServer(Box<Server>, Vec<Proxy>),
    /// Each data node has a proxy, which its replica goes through too.
    Sentinel(Box<Sentinel>),
    Cluster(Box<Cluster>),
}

impl Stage {
    pub fn one_server() -> Self {
        let server = Server::start();
        let proxies = (0..WORKERS).map(|_| Proxy::to(&server)).collect();
        Self::OneServer(server.into(), proxies)
    }

    pub fn sentinel() -> Self {
        Self::Sentinel(Sentinel::with(Config::new().proxied()).into())
    }

    pub fn cluster() -> Self {
        Self::Cluster(Cluster::with(Config::new().proxied(), true).into())
    }

    pub fn urls(&self) -> Vec<String> {
        match self {
            Self::OneServer(_, proxies) => proxies.iter().map(Proxy::url).collect(),
            Self::Sentinel(group) => vec![group.url(); WORKERS],
            Self::Cluster(cluster) => vec![cluster.url(); WORKERS],
        }
    }

    pub fn keys(&self) -> Vec<String> {
        match self {
            Self::OneServer(server, _) => server.keys(),
            Self::Sentinel(group) => group.primary().keys(),
            Self::Cluster(cluster) => cluster.keys(),
        }
    }

    /// Every fault that [`Stage::suffer`] can bring on this set-up.
    pub fn faults(&self) -> Vec<Fault> {
        use Fault::*;
        let network = [Delay, Silence, Reject, BlackHole];
        let requests = [CutBeforeRequest, CutBeforeReply, SwallowReply, StallRequest];
        let server = [
            ClientKill,
            ScriptFlush,
            BusyServer,
            OutOfMemory,
            FreezeServer,
            Restart,
        ];
        let own: &[Fault] = match self {
            Self::OneServer(..) => &[],
            Self::Sentinel(_) => &[Failover, CrashPrimary],
            Self::Cluster(_) => &[Failover, CrashPrimary, Reshard, Reshard],
        };
        [&network, &requests, &server[..], own].concat()
    }

    /// Brings on `fault` for about `time`, and returns once the set-up is whole again.
    pub fn suffer(&self, fault: Fault, time: Duration, rng: &mut Rng) {
        let busy_key = format!("{}_lock", key_name(rng.u32(..6)));
        let (server, proxy) = match self {
            Self::OneServer(server, proxies) => (&**server, &proxies[rng.usize(..WORKERS)]),
            Self::Sentinel(group) => (group.primary(), group.primary().proxy()),
            Self::Cluster(cluster) => {
                let primary = cluster.primary(cluster.shard_of(&busy_key));
                (primary, primary.proxy())
            }
        };
        let during = |begin: &dyn Fn(), end: &dyn Fn()| {
            begin();
            sleep(time);
            end();
        };
        let strike = |mishap| during(&|| proxy.once("_lock", mishap), &|| proxy.resume());
        let max_memory = |bytes| server.query(&["CONFIG", "SET", "maxmemory", bytes]);
        match (fault, self) {
            (Fault::Delay, _) => during(&|| proxy.delay(time / 5), &|| proxy.delay(Duration::ZERO)),
            (Fault::Silence, _) => during(&|| proxy.silence(), &|| proxy.resume()),
            (Fault::Reject, _) => during(&|| proxy.reject(), &|| proxy.resume()),
            // The cut spares a replica the minute that it takes to give up on its link.
            (Fault::BlackHole, _) => during(&|| proxy.black_hole(), &|| proxy.cut()),
            (Fault::CutBeforeRequest, _) => strike(Mishap::CutBeforeRequest),
            (Fault::CutBeforeReply, _) => strike(Mishap::CutBeforeReply),
            (Fault::SwallowReply, _) => strike(Mishap::SwallowReply),
            (Fault::StallRequest, _) => strike(Mishap::Stall(time)),
            (Fault::ClientKill, _) => {
                let kind = rng.choice(["normal", "pubsub"]).unwrap();
                server.query(&["CLIENT", "KILL", "TYPE", kind])
            }
            (Fault::ScriptFlush, _) => server.query(&["SCRIPT", "FLUSH"]),
            (Fault::BusyServer, _) => server.while_busy(|| sleep(time / 2)),
            (Fault::OutOfMemory, _) => during(&|| max_memory("1"), &|| max_memory("0")),
            (Fault::FreezeServer, _) => {
                during(&|| server.signal(Signal::Stop), &|| {
                    server.signal(Signal::Cont)
                });
            }
            (Fault::Restart, _) => server.restart(),
            (Fault::Failover, Self::Sentinel(group)) => group.fail_over(),
            (Fault::CrashPrimary, Self::Sentinel(group)) => group.crash_primary(),
            (Fault::Failover, Self::Cluster(cluster)) => {
                cluster.fail_over(cluster.shard_of(&busy_key))
            }
            (Fault::CrashPrimary, Self::Cluster(cluster)) => {
                cluster.crash_primary(cluster.shard_of(&busy_key));
            }
            (Fault::Reshard, Self::Cluster(cluster)) => {
                let to =
                    (cluster.shard_of(&busy_key) + rng.usize(1..Cluster::SHARDS)) % Cluster::SHARDS;
                cluster.move_slot_with(cluster.slot(&busy_key), to, || sleep(time / 2));
            }
            _ => unreachable!("{fault:?} is not among this set-up's faults"),
        }
        self.settle();
    }

    fn settle(&self) {
        match self {
            Self::OneServer(server, _) => wait_until("the server answers", || server.is_primary()),
            Self::Sentinel(group) => group.settle(),
            Self::Cluster(cluster) => cluster.settle(),
        }
    }
}
