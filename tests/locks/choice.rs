//! Which locker a call uses.

use crate::support::*;

#[distributed_lock(key = "door")]
async fn open() -> Result<(), LockError> {
    Ok(())
}

#[distributed_lock(key = "door")]
fn open_blocking() -> Result<(), LockError> {
    Ok(())
}

/// A locker of its own on which `door` is busy, so that Busy shows a call used it.
async fn marked() -> (Locker, Guard) {
    let locker = Locker::memory();
    let guard = hold(locker.lock("door")).await;
    (locker, guard)
}

#[test]
fn with_no_locker_a_call_says_what_to_set() {
    in_own_process(&[], async || {
        for outcome in [open().await, open_blocking()] {
            assert_mentions(
                &expect_error(Invalid, outcome),
                &["LOCKMACRO_URL", "install"],
            );
        }

        Locker::memory().install().unwrap();
        open().await.unwrap();
    });
}

#[test]
fn a_bad_url_in_the_environment_is_named() {
    in_own_process(&[("LOCKMACRO_URL", "memory://?prefx=1")], async || {
        assert_mentions(
            &expect_error(Invalid, open().await),
            &["LOCKMACRO_URL", "prefx"],
        );
    });
}

#[test]
fn the_option_beats_the_scope_which_beats_the_installed_locker_which_beats_the_environment() {
    #[distributed_lock(key = "door", locker = locker)]
    async fn open_with(locker: &Locker) -> Result<(), LockError> {
        Ok(())
    }

    in_own_process(&[("LOCKMACRO_URL", " memory://\n")], async || {
        let _in_environment = hold(connect("memory://").await.lock("door")).await;
        expect_error(Busy, open().await);

        Locker::memory().install().unwrap();
        open().await.unwrap();

        let (scoped, _guard) = marked().await;
        expect_error(Busy, scoped.scope(open()).await);
        expect_error(Busy, scoped.scope_blocking(open_blocking));

        scoped.scope(open_with(&Locker::memory())).await.unwrap();
    });
}

#[test]
fn only_the_first_install_counts_and_every_thread_sees_it() {
    in_own_process(&[], async || {
        let (first, _guard) = marked().await;
        first.install().unwrap();

        expect_error(Invalid, Locker::memory().install());

        expect_error(Busy, tokio::spawn(open()).await.unwrap());
        expect_error(Busy, on_other_thread(open_blocking));
    });
}

#[tokio::test]
async fn a_scope_covers_its_own_future_and_nothing_beside_it() {
    let (marked, _guard) = marked().await;
    let open_later = async || {
        yield_now().await;
        open().await
    };

    let outer = Locker::memory();
    let (inside, beside) = outer
        .scope(async { tokio::join!(marked.scope(open_later()), open_later()) })
        .await;

    expect_error(Busy, inside);
    beside.unwrap();
}

#[test]
fn a_panic_ends_a_scope() {
    let (marked, _guard) = block_on(marked());

    Locker::memory().scope_blocking(|| {
        let panics = || marked.scope_blocking(|| panic!("a bug in the scope"));
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).unwrap_err();

        open_blocking().unwrap();
    });
}
