//! Parameters, locals and temporaries drop in the usual order, and all under the lock.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::task::yield_now;

use super::{LOCKED, distributed_lock};
use crate::support::{Outcome, is_locked, run};

thread_local!(static EVENTS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) });

fn note(event: &'static str) {
    let event = if is_locked("drops") == LOCKED {
        event
    } else {
        "outside the lock"
    };
    EVENTS.with_borrow_mut(|events| events.push(event));
}

fn events() -> String {
    EVENTS.take().join(" ")
}

struct Noisy(&'static str);

impl Drop for Noisy {
    fn drop(&mut self) {
        note(self.0);
    }
}

struct Order {
    id: String,
    _rest: Noisy,
}

fn order() -> Order {
    Order {
        id: "drops".into(),
        _rest: Noisy("rest"),
    }
}

fn pair() -> (Noisy, Noisy) {
    (Noisy("bound"), Noisy("ignored"))
}

impl Noisy {
    #[distributed_lock(key = "<id>")]
    fn blocking(
        self,
        _: Noisy,
        (_a, _): (Noisy, Noisy),
        Order { id, .. }: Order,
        _last: Noisy,
    ) -> Outcome {
        let _local = Noisy("local");
        note("body");
        Ok(())
    }

    #[distributed_lock(key = "<id>")]
    async fn awaiting(
        self,
        _: Noisy,
        (_a, _): (Noisy, Noisy),
        Order { id, .. }: Order,
        _last: Noisy,
    ) -> Outcome {
        let _local = Noisy("local");
        yield_now().await;
        note("body");
        Ok(())
    }

    fn done(&self) -> Outcome {
        note("body");
        Ok(())
    }
}

#[test]
fn ignored_and_half_ignored_parameters_outlive_the_body() {
    let expected = "body local last rest bound ignored wild self";
    run(async {
        Noisy("self")
            .blocking(Noisy("wild"), pair(), order(), Noisy("last"))
            .unwrap();
        assert_eq!(events(), expected);
        Noisy("self")
            .awaiting(Noisy("wild"), pair(), order(), Noisy("last"))
            .await
            .unwrap();
        assert_eq!(events(), expected);
    });
}

#[test]
fn a_pattern_that_moves_nothing_keeps_its_argument() {
    #[allow(clippy::toplevel_ref_arg)]
    #[distributed_lock(key = "<name>")]
    fn copied(Noisy(name): Noisy, ref _shared: Noisy, ref mut changed: Noisy) -> Outcome {
        changed.0 = "changed";
        note("body");
        Ok(())
    }

    run(async { copied(Noisy("drops"), Noisy("shared"), Noisy("unchanged")) }).unwrap();
    assert_eq!(events(), "body changed shared drops");
}

#[test]
fn naming_one_field_keeps_the_whole_parameter() {
    #[distributed_lock(key = "<order.id>")]
    async fn take_id(order: Order) -> Outcome<String> {
        note("body");
        Ok(order.id)
    }

    assert_eq!(run(take_id(order())).unwrap(), "drops");
    assert_eq!(events(), "body rest");
}

#[test]
fn tail_temporaries_follow_the_edition() {
    #[distributed_lock(key = "drops")]
    fn blocking(_argument: Noisy) -> Outcome {
        let _local = Noisy("local");
        Noisy("temporary").done()
    }

    #[distributed_lock(key = "drops")]
    async fn awaiting(_argument: Noisy) -> Outcome {
        let _local = Noisy("local");
        Noisy("temporary").done()
    }

    let expected = match crate::EDITION {
        2021 => "body local temporary argument",
        _ => "body temporary local argument",
    };
    run(async {
        blocking(Noisy("argument")).unwrap();
        assert_eq!(events(), expected);
        awaiting(Noisy("argument")).await.unwrap();
        assert_eq!(events(), expected);
    });
}

#[test]
fn a_tail_temporary_may_borrow_a_parameter() {
    #[distributed_lock(key = "cell")]
    fn read(cell: RefCell<u8>) -> Outcome<u8> {
        Ok(*cell.borrow())
    }

    assert_eq!(run(async { read(RefCell::new(3)) }).unwrap(), 3);
}

#[test]
fn a_panic_keeps_its_payload_and_the_order() {
    #[distributed_lock(key = "drops")]
    async fn fail(_first: Noisy, _: Noisy) -> Outcome {
        let _local = Noisy("local");
        std::panic::resume_unwind(Box::new(7_u8))
    }

    let call = AssertUnwindSafe(|| run(fail(Noisy("first"), Noisy("second"))));
    assert_eq!(catch_unwind(call).unwrap_err().downcast_ref(), Some(&7_u8));
    assert_eq!(events(), "local second first");
}

#[test]
fn async_trait_parameters_drop_under_the_lock() {
    #[async_trait::async_trait]
    trait Job {
        async fn work(self, wild: Noisy, pair: (Noisy, Noisy), order: Order) -> Outcome;
    }

    #[async_trait::async_trait]
    impl Job for Noisy {
        #[distributed_lock(key = "<id>")]
        async fn work(self, _: Noisy, pair: (Noisy, Noisy), Order { id, _rest }: Order) -> Outcome {
            yield_now().await;
            pair.0.done()
        }
    }

    run(Noisy("self").work(Noisy("wild"), pair(), order())).unwrap();
    assert_eq!(events(), "body rest bound ignored wild self");
}
