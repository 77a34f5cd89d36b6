//! Conflicting leases never overlap, and their fences rise.

use crate::support::*;

on_every_store!(
    every_form_excludes_every_other,
    every_form_answers_busy_without_running_the_body,
    tasks_of_several_processes_never_overlap,
    calls_joined_in_one_task_never_overlap,
    of_two_joined_calls_that_do_not_wait_one_is_busy,
    fences_rise_when_callers_of_one_process_queue,
    a_fence_rises_after_a_lease_was_taken_away,
    any_value_makes_a_key_of_its_own,
    a_lease_is_renewed_for_as_long_as_the_body_runs,
);

#[distributed_lock(key = "door", wait = HOUR)]
async fn visit(room: &Room) -> Result<(), LockError> {
    room.visit().await;
    Ok(())
}

#[distributed_lock(key = "door", wait = HOUR, lease = lease)]
async fn record_fence(fences: &Log<i64>) -> Result<(), LockError> {
    fences.push(lease.fence());
    tokio::task::yield_now().await;
    Ok(())
}

async fn every_form_excludes_every_other(store: &Store) {
    let forms = every_form!((key = "door", wait = HOUR), Lock::new("door").wait(HOUR));
    let (room, fences) = (Room::default(), Log::new());

    store.contend(&forms, |lease| {
        fences.push(lease.fence());
        room.visit_blocking();
    });

    assert_eq!(room.peak(), 1);
    assert_rising(&fences.entries());
}

async fn every_form_answers_busy_without_running_the_body(store: &Store) {
    let holder = hold(store.locker.lock("door")).await;

    for form in every_form!((key = "door"), Lock::new("door")) {
        for locker in [&store.locker, &store.rival] {
            let refused = form.call(locker, |_| panic!("the {} ran", form.name));
            assert_eq!(expect_error(Busy, refused).key(), "door");
        }
    }
    holder.release().await.unwrap();
}

async fn tasks_of_several_processes_never_overlap(store: &Store) {
    let room = Arc::new(Room::default());
    let mut tasks = tokio::task::JoinSet::new();
    for locker in [(); 3].map(|()| store.another_process()) {
        for _ in 0..10 {
            let (locker, room) = (locker.clone(), room.clone());
            tasks.spawn(async move { locker.scope(visit(&room)).await.unwrap() });
        }
    }

    tasks.join_all().await;

    assert_eq!(room.peak(), 1);
}

async fn calls_joined_in_one_task_never_overlap(_: &Store) {
    let room = Room::default();

    tokio::try_join!(visit(&room), visit(&room), visit(&room)).unwrap();

    assert_eq!(room.peak(), 1);
}

async fn of_two_joined_calls_that_do_not_wait_one_is_busy(_: &Store) {
    #[distributed_lock(key = "door", on_busy = { refused.raise(); Ok(false) })]
    async fn stay_until_one_is(refused: &Flag) -> Result<bool, LockError> {
        refused.raised().await;
        Ok(true)
    }
    let refused = Flag::default();

    let ran = tokio::try_join!(stay_until_one_is(&refused), stay_until_one_is(&refused));

    assert_eq!(ran.unwrap(), (true, false));
}

async fn fences_rise_when_callers_of_one_process_queue(_: &Store) {
    let fences = Log::new();

    try_join_all((0..50).map(|_| record_fence(&fences)))
        .await
        .unwrap();

    assert_rising(&fences.entries());
}

async fn a_fence_rises_after_a_lease_was_taken_away(store: &Store) {
    let first = hold(store.locker.lock("door")).await;
    assert!(store.rival.force_release("door").await.unwrap());

    let second = hold(store.rival.lock("door")).await;

    assert_rising(&[first.fence(), second.fence()]);
    second.release().await.unwrap();
    first.release().await.ok();
}

#[tokio::test]
async fn a_fence_rises_across_a_restart_without_persistence() {
    let server = Server::start();
    let locker = Locker::new(server.url()).unwrap();
    let fences = Log::new();

    locker.scope(record_fence(&fences)).await.unwrap();
    server.restart();
    locker.scope(record_fence(&fences)).await.unwrap();

    assert_rising(&fences.entries());
}

async fn any_value_makes_a_key_of_its_own(store: &Store) {
    #[distributed_lock(key = "item_<name>", on_busy = Ok(false))]
    async fn is_free(name: &str) -> Result<bool, LockError> {
        Ok(true)
    }
    let names = [
        "",
        " ",
        "a",
        "A",
        "a ",
        "a b",
        "a:b",
        "{a}",
        "a}b",
        "{}",
        "*",
        "a\r\nDEL b",
        "a\0",
        "\"'",
        "%s",
        "<name>",
        "商品",
        "🔒",
        "a_lock",
    ];

    let mut holders = Vec::new();
    for name in names {
        assert!(is_free(name).await.unwrap(), "{name:?} met an earlier name");
        holders.push(hold(store.rival.lock(format!("item_{name}"))).await);
        assert!(!is_free(name).await.unwrap(), "{name:?} is not locked");
    }
    if store.kind != Kind::Memory {
        let expected = names.map(|name| store.stored_name(&format!("item_{name}")));
        assert_eq!(store.stored_keys(), HashSet::from(expected));
    }
    release_all(holders).await;
}

async fn a_lease_is_renewed_for_as_long_as_the_body_runs(store: &Store) {
    #[distributed_lock(key = "door", ttl = SECOND)]
    async fn outlast_the_ttl(store: &Store) -> Result<bool, LockError> {
        sleep(millis(1500)).await;
        Ok(store.is_locked("door").await)
    }

    assert!(outlast_the_ttl(store).await.unwrap());
}
