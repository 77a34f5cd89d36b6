//! At most N bodies at a time.

use demo::Db;

use crate::support::*;

on_every_store!(
    several_processes_never_exceed_the_permits,
    every_form_shares_the_permits,
    a_release_lets_in_exactly_the_first_waiter,
    permits_exclude_readers_and_writers,
    callers_that_disagree_never_exceed_a_holders_limit,
    a_nested_call_takes_no_second_permit,
);
on_every_server!(killing_one_of_three_holders_returns_exactly_one_permit);

fn one_of(permits: u32, locker: &Locker) -> Lock {
    locker.lock("door").permits(permits)
}

#[distributed_lock(key = "door", permits = 3, wait = HOUR)]
pub async fn export(db: &Db, _customer: u64) -> io::Result<()> {
    stay(db, 1).await
}

async fn several_processes_never_exceed_the_permits(store: &Store) {
    let db = Db::temporary().unwrap();

    let crowd = child::crowd(store, "exporters");
    crowd.arrive(&db, export).await.unwrap();

    assert!((2..=3).contains(&peak_weight(&db).await));
}

async fn every_form_shares_the_permits(store: &Store) {
    let forms = every_form!(
        (key = "door", permits = 3, wait = HOUR),
        Lock::new("door").permits(3).wait(HOUR)
    );
    let room = Room::default();

    store.contend(&forms, |_| room.visit_once_it_has_held(3));

    assert_eq!(room.peak(), 3);
}

async fn a_release_lets_in_exactly_the_first_waiter(store: &Store) {
    let staying = hold(one_of(2, &store.locker)).await;
    let leaving = hold(one_of(2, &store.locker)).await;
    let first = store.line_up(one_of(2, &store.rival), "door", 1).await;
    let second = store
        .line_up(one_of(2, &store.another_process()), "door", 2)
        .await;

    leaving.release().await.unwrap();

    let first = first.await.unwrap();
    sleep(MOMENT).await;
    assert!(!second.is_finished());
    staying.release().await.unwrap();
    release_all([first, second.await.unwrap()]).await;
}

async fn permits_exclude_readers_and_writers(store: &Store) {
    for other in [Mode::Read, Mode::Write] {
        for (held, asked) in [(Mode::Permits(3), other), (other, Mode::Permits(3))] {
            let holder = hold(store.locker.lock("door").mode(held)).await;

            refused(Busy, store.locker.lock("door").mode(asked)).await;
            refused(Busy, store.rival.lock("door").mode(asked)).await;
            holder.release().await.unwrap();
        }
    }
}

async fn callers_that_disagree_never_exceed_a_holders_limit(store: &Store) {
    for newcomer in [&store.locker, &store.rival] {
        for (old, new) in [(2, 5), (5, 2), (1, 5)] {
            let mut holders = vec![hold(one_of(old, &store.locker)).await];

            for _ in 0..5 {
                match one_of(new, newcomer).acquire().await {
                    Ok(holder) => holders.push(holder),
                    busy => drop(expect_error(Busy, busy)),
                }
            }

            assert!(holders.len() <= old.min(new) as usize, "{old}, then {new}");
            release_all(holders).await;
        }
    }
}

async fn a_nested_call_takes_no_second_permit(store: &Store) {
    let outer = one_of(2, &store.locker)
        .run(|_| one_of(2, &store.locker).run(|_| touch(one_of(2, &store.rival))));

    outer.await.unwrap().unwrap().unwrap();
}

async fn killing_one_of_three_holders_returns_exactly_one_permit(store: &Store) {
    let mut holders = [(); 3].map(|()| store.child_holding("one of three"));
    refused(Busy, one_of(3, &store.locker)).await;

    holders[1].kill();
    sleep(child::TTL + MARGIN).await;

    let returned = hold(one_of(3, &store.locker)).await;
    refused(Busy, one_of(3, &store.rival)).await;
    returned.release().await.unwrap();
}
