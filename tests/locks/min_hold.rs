//! Once its body has started, a call with `min_hold` keeps the key that long, whatever happens.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::support::*;

on_every_store!(
    every_form_returns_at_once_and_refuses_a_double_submit,
    a_failure_a_panic_a_drop_or_a_loss_keeps_the_key,
    the_key_is_freed_when_the_minimum_is_over,
    the_minimum_counts_from_the_start_of_the_body,
    a_body_that_outlasts_the_minimum_releases_as_usual,
    a_call_that_never_started_keeps_nothing,
    five_replicas_that_start_up_to_a_second_apart_run_a_job_once,
    every_key_and_every_permit_is_kept,
);
on_every_server!(a_killed_holder_keeps_the_key_past_its_ttl);

/// Checks that the key is kept from everyone, then removes it.
async fn assert_kept(store: &Store, key: &str) {
    refused(Busy, store.locker.lock(key)).await;
    assert!(store.is_locked(key).await);
    assert!(store.locker.force_release(key).await.unwrap());
}

async fn every_form_returns_at_once_and_refuses_a_double_submit(store: &Store) {
    for form in every_form!(
        (key = "door", min_hold = HOUR),
        Lock::new("door").min_hold(HOUR)
    ) {
        form.call(&store.locker, |_| ()).unwrap();

        expect_error(Busy, form.call(&store.locker, |_| panic!("it ran twice")));
        assert_kept(store, "door").await;
    }
}

async fn a_failure_a_panic_a_drop_or_a_loss_keeps_the_key(store: &Store) {
    #[distributed_lock(key = "<key>", min_hold = HOUR, cancel_grace = 0)]
    async fn submit(key: &str, body: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        body.await
    }

    let failed = submit("failed", async { Err(io::Error::other("declined")) });
    assert_mentions(&failed.await.unwrap_err(), &["declined"]);
    let panicked = AssertUnwindSafe(submit("panicked", async { panic!("a bug in the body") }));
    panicked.catch_unwind().await.unwrap_err();
    let entered = Flag::default();
    let mut dropped = Box::pin(submit("dropped", async {
        entered.raise();
        pending().await
    }));
    drive(&mut dropped, entered.raised()).await;
    drop(dropped);
    let hung = Lock::new("hung").min_hold(HOUR).max_hold(millis(100));
    expect_error(Lost, hung.run(|_| pending::<()>()).await);

    sleep(MOMENT).await;
    for key in ["failed", "panicked", "dropped", "hung"] {
        assert_kept(store, key).await;
    }
}

/// Answers when the body ran.
async fn run(lock: Lock) -> Instant {
    lock.wait(PATIENCE)
        .run(|_| async { Instant::now() })
        .await
        .unwrap()
}

async fn the_key_is_freed_when_the_minimum_is_over(store: &Store) {
    for (ttl, next) in [(HOUR, &store.locker), (millis(700), &store.rival)] {
        let asked = Instant::now();
        run(Lock::new("door").ttl(ttl).min_hold(SECOND)).await;

        assert!(run(next.lock("door")).await - asked >= SECOND);
    }
}

async fn the_minimum_counts_from_the_start_of_the_body(store: &Store) {
    let holder = hold(store.rival.lock("door")).await;
    let mut queued = Box::pin(run(Lock::new("door").min_hold(SECOND)));
    drive(&mut queued, sleep(SECOND)).await;
    let released = Instant::now();
    holder.release().await.unwrap();
    queued.await;

    assert!(run(store.rival.lock("door")).await - released >= SECOND);
}

async fn a_body_that_outlasts_the_minimum_releases_as_usual(store: &Store) {
    let lock = Lock::new("door").ttl(HOUR).min_hold(millis(100));

    lock.run(|_| sleep(millis(200))).await.unwrap();

    assert!(!store.is_locked("door").await);
}

async fn a_call_that_never_started_keeps_nothing(store: &Store) {
    let holder = hold(store.rival.lock("window")).await;
    let both = || Lock::all(["door", "window"]).min_hold(HOUR);

    refused(Busy, both()).await;
    refused(Busy, both().wait(millis(50))).await;
    let mut dropped = Box::pin(touch(both().wait(HOUR)));
    drive(&mut dropped, store.until_waiting("window", 1)).await;
    holder.release().await.unwrap();
    sleep(MOMENT).await;
    drop(dropped);

    store.until_free("door").await;
    store.until_free("window").await;
}

async fn five_replicas_that_start_up_to_a_second_apart_run_a_job_once(store: &Store) {
    #[distributed_lock(key = "report", min_hold = 60, on_busy = Ok(0))]
    fn send_report() -> Result<u32, LockError> {
        Ok(1)
    }

    let sent = in_parallel([0, 0, 10, 500, 1000], |delay| {
        thread::sleep(millis(delay));
        store.another_process().scope_blocking(send_report).unwrap()
    });

    assert_eq!(sent.iter().sum::<u32>(), 1);
    assert_kept(store, "report").await;
}

async fn every_key_and_every_permit_is_kept(store: &Store) {
    let permit = || Lock::new("quota").permits(2).min_hold(HOUR);

    touch(Lock::all(["door", "window"]).min_hold(HOUR))
        .await
        .unwrap();
    touch(permit()).await.unwrap();
    touch(permit()).await.unwrap();

    refused(Busy, permit()).await;
    for key in ["door", "window", "quota"] {
        assert_kept(store, key).await;
    }
}

async fn a_killed_holder_keeps_the_key_past_its_ttl(store: &Store) {
    let asked = Instant::now();

    store.child_holding("minimum hold").kill();

    assert!(run(store.locker.lock("door")).await - asked >= child::MIN_HOLD);
}
