//! A call with several keys gets all of them or none, in any order.

use demo::{CUSTOMERS, Db};

use crate::support::*;

on_every_store!(
    opposite_transfers_of_several_processes_conserve_the_total,
    every_form_takes_all_its_keys,
    forms_that_name_the_keys_in_opposite_orders_never_deadlock,
    a_ring_of_overlapping_pairs_never_deadlocks,
    a_cart_locks_all_its_items_and_a_repeat_counts_once,
    a_waiter_holds_no_key_that_sorts_after_the_one_it_waits_for,
    a_busy_call_leaves_nothing_held,
    a_waiter_that_is_dropped_leaves_nothing_held,
    losing_any_one_key_is_lost,
    the_fence_rises_for_every_key,
    a_body_re_enters_some_of_its_keys_or_adds_to_them,
    all_keys_are_renewed,
    max_hold_counts_from_when_the_last_key_is_taken,
    readers_share_all_their_keys,
    busy_single_keys_do_not_starve_a_call_for_all_of_them,
);
on_every_store_alone!(a_thousand_keys_are_taken_in_one_call);
on_every_server!(a_killed_holder_frees_all_its_keys);

const KEYS: [&str; 3] = ["a", "b", "c"];

async fn locked_keys(store: &Store) -> Vec<&'static str> {
    let locked = join_all(KEYS.map(|key| store.is_locked(key))).await;
    let keys = KEYS.into_iter().zip(locked);
    keys.filter_map(|(key, locked)| locked.then_some(key))
        .collect()
}

/// An account is the history of its balance, so transfers that overlap lose an update.
#[distributed_lock(keys = ["account_<from>", "account_<to>"], wait = HOUR)]
async fn transfer(db: &Db, from: &str, to: &str, amount: i64) -> io::Result<()> {
    let (paying, paid) = (balance(db, from).await?, balance(db, to).await?);
    db.insert(from, paying - amount).await?;
    db.insert(to, paid + amount).await
}

async fn balance(db: &Db, account: &str) -> io::Result<i64> {
    Ok(db.rows(account).await?.pop().unwrap_or(100))
}

pub async fn pay_back_and_forth(db: &Db, customer: u64) -> io::Result<()> {
    match customer % 2 {
        0 => transfer(db, "a", "b", 3).await,
        _ => transfer(db, "b", "a", 1).await,
    }
}

async fn opposite_transfers_of_several_processes_conserve_the_total(store: &Store) {
    let db = Db::temporary().unwrap();

    let crowd = child::crowd(store, "payers");
    crowd.arrive(&db, pay_back_and_forth).await.unwrap();

    let moved = CUSTOMERS.cast_signed();
    assert_eq!(balance(&db, "a").await.unwrap(), 100 - moved);
    assert_eq!(balance(&db, "b").await.unwrap(), 100 + moved);
}

async fn every_form_takes_all_its_keys(store: &Store) {
    for form in every_form!((keys = ["c", "a"]), Lock::all(["c", "a"])) {
        let body = |_: &Lease| assert_eq!(block_on_other_thread(locked_keys(store)), ["a", "c"]);
        form.call(&store.locker, body).unwrap();

        assert!(locked_keys(store).await.is_empty(), "{}", form.name);
    }
}

async fn forms_that_name_the_keys_in_opposite_orders_never_deadlock(store: &Store) {
    let all = |keys| Lock::all(keys).wait(HOUR);
    let mut forms = every_form!((keys = ["a", "b"], wait = HOUR), all(["b", "a"]));
    forms.extend(every_form!(
        (keys = ["b", "a"], wait = HOUR),
        all(["a", "b"])
    ));
    let room = Room::default();

    store.contend(&forms, |_| room.visit_blocking());

    assert_eq!(room.peak(), 1);
}

async fn a_ring_of_overlapping_pairs_never_deadlocks(store: &Store) {
    let forks = &[(); 5].map(|()| Room::default());
    let dine = async |seat: usize| {
        let (locker, pair) = (store.another_process(), [seat, (seat + 1) % 5]);
        for _ in 0..10 {
            let eat = |_| join_all(pair.map(|fork| forks[fork].visit()));
            locker.lock_all(pair).wait(HOUR).run(eat).await.unwrap();
        }
    };

    join_all((0..5).map(dine)).await;

    assert_eq!(forks.each_ref().map(Room::peak), [1; 5]);
}

async fn a_cart_locks_all_its_items_and_a_repeat_counts_once(store: &Store) {
    #[distributed_lock(keys = cart.iter().map(|item| item.to_lowercase()))]
    async fn check_out(store: &Store, cart: &[&str]) -> Result<Vec<&'static str>, LockError> {
        Ok(locked_keys(store).await)
    }

    assert_eq!(
        check_out(store, &["B", "A", "B"]).await.unwrap(),
        ["a", "b"]
    );
    assert_eq!(check_out(store, &["C", "C"]).await.unwrap(), ["c"]);
    expect_error(Invalid, check_out(store, &[]).await);
}

async fn a_thousand_keys_are_taken_in_one_call(store: &Store) {
    let all = hold(store.locker.lock_all(0..1000)).await;

    let locked = (0..1000).map(async |key| store.is_locked(&key.to_string()).await);
    assert_eq!(join_all(locked).await, [true; 1000]);
    for shard in store.kind.primaries() {
        let pattern = format!("{}*", store.prefix);
        assert!(!shard.query::<Vec<String>>(&["KEYS", &pattern]).is_empty());
    }
    all.release().await.unwrap();
}

async fn a_busy_call_leaves_nothing_held(store: &Store) {
    for holder in [&store.locker, &store.rival] {
        // Repeated, because the refusal and the other keys' grants can arrive in any order.
        let at_once = [("a", 0), ("a", 0), ("b", 0), ("c", 0)].repeat(10);
        for (taken, wait) in at_once.into_iter().chain([("b", 500)]) {
            let holder = hold(holder.lock(taken)).await;

            let busy = refused(Busy, Lock::all(KEYS).ttl(HOUR).wait(millis(wait))).await;

            assert_eq!(locked_keys(store).await, [taken]);
            assert_eq!(busy.key(), taken);
            holder.release().await.unwrap();
            store.until_free(taken).await;
        }
    }
}

/// The rule that makes a deadlock impossible; contention alone rarely brings one about.
async fn a_waiter_holds_no_key_that_sorts_after_the_one_it_waits_for(store: &Store) {
    let holder = hold(store.rival.lock("a")).await;
    let waiter = store
        .line_up(store.locker.lock_all(["c", "b", "a"]), "a", 1)
        .await;

    touch(store.rival.lock_all(["b", "c"]).wait(PATIENCE))
        .await
        .unwrap();

    holder.release().await.unwrap();
    waiter.await.unwrap().release().await.unwrap();
}

async fn a_waiter_that_is_dropped_leaves_nothing_held(store: &Store) {
    let holder = hold(store.rival.lock("b")).await;
    let mut waiter = Box::pin(touch(
        Lock::all(KEYS).ttl(HOUR).wait(HOUR).cancel_grace(HOUR),
    ));
    drive(&mut waiter, store.until_waiting("b", 1)).await;

    drop(waiter);

    until("only b is held", async || locked_keys(store).await == ["b"]).await;
    holder.release().await.unwrap();
}

async fn losing_any_one_key_is_lost(store: &Store) {
    for key in KEYS {
        let call = Lock::all(KEYS).ttl(1).cancel_grace(0).run(|_| async {
            assert!(store.rival.force_release(key).await.unwrap());
            pending::<()>().await;
        });

        expect_error(Lost, call.await);
        until("all are free", async || locked_keys(store).await.is_empty()).await;
    }
}

async fn the_fence_rises_for_every_key(store: &Store) {
    let fence = async |lock: Lock| lock.run(|lease| async move { lease.fence() }).await;
    for key in KEYS {
        let before = hold(store.rival.lock(key)).await;
        let earlier = before.fence();
        let mut all = Box::pin(fence(Lock::all(KEYS).wait(HOUR)));
        drive(&mut all, store.until_waiting(key, 1)).await;
        before.release().await.unwrap();

        let during = all.await.unwrap();

        for next in KEYS {
            assert_rising(&[
                earlier,
                during,
                fence(store.rival.lock(next)).await.unwrap(),
            ]);
        }
    }
}

async fn a_body_re_enters_some_of_its_keys_or_adds_to_them(store: &Store) {
    let outer = Lock::all(["a", "b"]).run(|_| async {
        touch(Lock::new("b")).await.unwrap();
        touch(Lock::all(["b", "a"])).await.unwrap();
        let wider = Lock::all(["b", "c"]).run(|_| locked_keys(store));
        assert_eq!(wider.await.unwrap(), KEYS);
        locked_keys(store).await
    });

    assert_eq!(outer.await.unwrap(), ["a", "b"]);
}

async fn all_keys_are_renewed(store: &Store) {
    let call = Lock::all(KEYS).ttl(1).run(|_| async {
        sleep(millis(1500)).await;
        locked_keys(store).await
    });

    assert_eq!(call.await.unwrap(), KEYS);
}

async fn max_hold_counts_from_when_the_last_key_is_taken(store: &Store) {
    let holder = hold(store.rival.lock("c")).await;
    let all = Lock::all(KEYS).wait(HOUR).max_hold(2);
    let mut call = Box::pin(all.run(|_| locked_keys(store)));
    drive(&mut call, sleep(2 * SECOND + MARGIN)).await;

    let (locked, ()) = tokio::try_join!(call, holder.release()).unwrap();

    assert_eq!(locked, KEYS);
}

async fn readers_share_all_their_keys(store: &Store) {
    let first = hold(store.locker.lock_all(["a", "b"]).mode(Mode::Read)).await;
    let second = hold(store.rival.lock_all(["b", "c"]).mode(Mode::Read)).await;
    assert_eq!(locked_keys(store).await, KEYS);

    first.release().await.unwrap();

    assert_eq!(locked_keys(store).await, ["b", "c"]);
    second.release().await.unwrap();
}

async fn busy_single_keys_do_not_starve_a_call_for_all_of_them(store: &Store) {
    let (in_use, served) = (Flag::default(), Flag::default());
    let keep_busy = async |key| {
        while !served.is_raised() {
            let lock = store.rival.lock(key).wait(HOUR);
            lock.run(|_| sleep(millis(5))).await.unwrap();
            in_use.raise();
        }
    };
    let all = async {
        in_use.raised().await;
        touch(Lock::all(KEYS).wait(PATIENCE)).await.unwrap();
        served.raise();
    };

    tokio::join!(join_all(KEYS.repeat(2).into_iter().map(keep_busy)), all);
}

async fn a_killed_holder_frees_all_its_keys(store: &Store) {
    let mut holder = store.child_holding("two keys");
    assert!(store.is_locked("door").await && store.is_locked("window").await);

    holder.kill();
    sleep(child::TTL + MARGIN).await;

    touch(Lock::all(["door", "window"])).await.unwrap();
}
