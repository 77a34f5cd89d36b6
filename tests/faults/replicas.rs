//! A grant or a renewal counts only once a replica has it.

use lockmacro_runtime::LockErrorKind::{Busy, Lost, Unavailable};
use testkit::{Proxy, Server, wait_until};

use crate::support::*;

/// A primary whose replica follows it through a proxy.
struct Pair {
    primary: Server,
    replica: Server,
    replication: Proxy,
}

impl Pair {
    fn start() -> Self {
        let (primary, replica) = (Server::start(), Server::start());
        let replication = Proxy::to(&primary);
        replica.follow(replication.port());
        Self {
            primary,
            replica,
            replication,
        }
    }

    fn call(&self, options: &str) -> Call {
        Call::new(&connected(&(self.primary.url() + options)), "door")
    }

    /// Promotes the replica, and returns a call of a process that has followed the promotion.
    fn promote(&self) -> Call {
        self.replica.query::<()>(&["REPLICAOF", "NO", "ONE"]);
        Call::new(&connected(&self.replica.url()), "door")
    }

    fn close_replication(&self) {
        self.replication.reject();
        wait_until("the primary lists no replica", || {
            self.primary.info("connected_slaves").unwrap() == "0"
        });
    }
}

#[test]
fn a_body_starts_only_once_the_replica_has_the_key() {
    for_each([false, true], |fenced| {
        let pair = Pair::start();
        let call = pair.call("").fenced(fenced);
        pair.replication.delay(millis(400));

        let _holder = call.hold();

        assert_fails(pair.promote().run(), Busy, &[]);
    });
}

#[test]
fn a_lock_requested_while_replication_is_silent_never_has_two_holders() {
    for_each([false, true], |fenced| {
        let pair = Pair::start();
        let call = pair.call("").fenced(fenced);
        pair.replication.silence();

        assert_fails(
            within(DEFAULT_TIMEOUT, || call.run()),
            Unavailable,
            &["replica"],
        );

        wait_until("the refused grant is undone", || {
            pair.primary.keys().is_empty()
        });
        pair.promote().run().unwrap();
    });
}

#[test]
fn a_lock_requested_just_after_replication_is_closed_never_has_two_holders() {
    let pair = Pair::start();
    let call = pair.call("");
    pair.close_replication();

    assert_fails(call.run(), Unavailable, &["replica"]);

    pair.promote().run().unwrap();
}

#[test]
fn a_holder_whose_renewals_miss_the_replica_stops_before_the_promoted_replica_grants() {
    for_each([true, false], |is_silent| {
        let pair = Pair::start();
        let mut holder = pair.call("").ttl(2 * SECOND).hold();

        if is_silent {
            pair.replication.silence();
        } else {
            pair.close_replication();
        }

        let entered = pair.promote().wait(HOUR).start().await_entry();
        assert_fails(holder.answer(), Lost, &[]);
        assert!(holder.last_step() < entered);
    });
}

#[test]
fn a_replica_that_joins_later_is_waited_for() {
    let (primary, replica) = (Server::start(), Server::start());
    let call = Call::new(&connected(&primary.url()), "door");
    let replication = Proxy::to(&primary);
    replica.follow(replication.port());

    wait_until("grants wait for the replica", || {
        call.run().unwrap();
        primary.info("cmdstat_wait").is_some()
    });
}

#[test]
fn a_fixed_number_of_replicas_is_demanded_even_if_none_is_listed() {
    let pair = Pair::start();
    let url = |replicas| format!("{}?replicas={replicas}", pair.primary.url());
    connected(&url(1));
    assert_fails(first_call(&url(2)), Unavailable, &["replica"]);

    pair.close_replication();

    assert_fails(first_call(&url(1)), Unavailable, &["replica"]);
}

#[test]
fn with_zero_replicas_demanded_a_silent_one_is_ignored() {
    let pair = Pair::start();
    let call = pair.call("?replicas=0");
    pair.replication.silence();

    call.run().unwrap();

    assert_eq!(pair.primary.info("cmdstat_wait"), None);
}
