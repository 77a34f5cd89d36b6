//! Re-entry where it meets cancellation and fences.

use std::cell::Cell;
use std::future::pending;

use lockmacro_runtime::distributed_lock;

use crate::support::{Outcome, is_locked, run};

/// Polls `future` until it waits for good, then drops it.
async fn cancel(future: impl Future) {
    tokio::time::pause();
    let outcome = tokio::time::timeout(std::time::Duration::from_secs(1), future).await;
    assert!(outcome.is_err());
}

#[test]
fn a_cancelled_bodys_destructors_re_enter() {
    struct PutBack<'a>(&'a Cell<Option<Outcome>>);

    impl Drop for PutBack<'_> {
        fn drop(&mut self) {
            self.0.set(Some(restock()));
        }
    }

    #[distributed_lock(key = "goods")]
    fn restock() -> Outcome {
        Ok(())
    }

    #[distributed_lock(key = "goods")]
    async fn buy(_reserved: PutBack<'_>) -> Outcome {
        pending().await
    }

    let restocked = Cell::new(None);
    run(cancel(buy(PutBack(&restocked))));
    restocked.take().unwrap().unwrap();
}

#[test]
fn a_cancelled_nested_body_keeps_its_grace() -> Outcome {
    #[distributed_lock(key = "goods", cancel_grace = 60)]
    async fn commit() -> Outcome {
        pending().await
    }

    #[distributed_lock(key = "goods")]
    async fn buy() -> Outcome {
        cancel(commit()).await;
        Ok(())
    }

    run(async {
        buy().await?;
        assert!(is_locked("goods"));
        Ok(())
    })
}

#[test]
fn a_nested_call_does_not_fence_out_its_caller() -> Outcome {
    #[distributed_lock(keys = ["a", "b"], lease = lease)]
    fn transfer() -> Outcome<i64> {
        Ok(lease.fence())
    }

    #[distributed_lock(key = "a", lease = lease)]
    fn settle() -> Outcome {
        let written = transfer()?;
        assert!(lease.fence() >= written, "{} < {written}", lease.fence());
        Ok(())
    }

    run(async { settle() })
}
