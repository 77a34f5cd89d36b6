//! The attribute beside `#[instrument]`, `#[async_trait]` and itself.

use async_trait::async_trait;
use lockmacro_runtime::distributed_lock;
use tracing::{Span, instrument};

use crate::support::{Outcome, is_locked, locker, run};

struct Path<T>(T);
struct Secret;

/// Whether `goods_7` is locked, and the current span's name and fields.
fn observe() -> String {
    let span = Span::current().metadata().expect("a span");
    format!("{} {} {}", is_locked("goods_7"), span.name(), span.fields())
}

fn traced<T>(test: impl Future<Output = T>) -> T {
    tracing::subscriber::with_default(tracing_subscriber::registry(), || run(test))
}

#[test]
fn instrument_goes_above_or_below() -> Outcome {
    #[instrument(skip(_secret))]
    #[distributed_lock(key = "goods_<id>")]
    async fn above(Path(id): Path<u8>, _: Secret, _secret: Secret) -> Outcome<String> {
        Ok(observe())
    }

    #[distributed_lock(key = "goods_<id>")]
    #[instrument(skip(_secret))]
    async fn below(Path(id): Path<u8>, _: Secret, _secret: Secret) -> Outcome<String> {
        Ok(observe())
    }

    #[instrument(err)]
    #[distributed_lock(key = "goods_<id>")]
    fn sync_above(id: u8) -> Outcome<String> {
        Ok(observe())
    }

    #[distributed_lock(key = "goods_<id>")]
    #[tracing::instrument(ret)]
    fn sync_below(id: u8) -> Outcome<String> {
        Ok(observe())
    }

    traced(async {
        assert_eq!(above(Path(7), Secret, Secret).await?, "true above {id}");
        assert_eq!(below(Path(7), Secret, Secret).await?, "true below {id}");
        assert_eq!(sync_above(7)?, "true sync_above {id}");
        assert_eq!(sync_below(7)?, "true sync_below {id}");
        Ok(())
    })
}

#[test]
fn instrument_goes_above_or_below_in_an_async_trait() -> Outcome {
    #[async_trait]
    trait Shop {
        #[instrument(skip_all)]
        #[distributed_lock(key = "goods_<id>")]
        async fn above(&self, Path(id): Path<u8>) -> Outcome<String> {
            tokio::task::yield_now().await;
            Ok(observe())
        }

        #[distributed_lock(key = "goods_<id>")]
        #[instrument(skip(self))]
        async fn below(&self, id: u8) -> Outcome<String> {
            tokio::task::yield_now().await;
            Ok(observe())
        }
    }

    impl Shop for Secret {}

    assert_eq!(traced(Secret.above(Path(7)))?, "true above {}");
    assert_eq!(traced(Secret.below(7))?, "true below {id}");
    Ok(())
}

#[test]
fn a_fragment_keeps_its_meaning_above_instrument() -> Outcome {
    macro_rules! define {
        ($sum:expr) => {
            #[distributed_lock(key = $sum * id)]
            #[instrument]
            fn scaled(Path(id): Path<u8>) -> Outcome<bool> {
                Ok(is_locked("6"))
            }
        };
    }

    define!(1 + 2);
    assert!(run(async { scaled(Path(2)) })?);
    Ok(())
}

#[test]
fn stacked_locks_are_taken_from_the_top() -> Outcome {
    #[distributed_lock(key = "user_<user>", on_busy = Ok(format!("user {user}")), lease = outer)]
    #[lockmacro::distributed_lock(key = "goods_<id>", on_busy = Ok(format!("goods {id}")), lease = inner)]
    async fn buy(Path(user): Path<String>, (id, _): (u8, u8)) -> Outcome<String> {
        assert!(is_locked("user_ann") && is_locked("goods_7"));
        assert!(outer.is_held() && inner.is_held());
        Ok("bought".into())
    }

    run(async {
        let call = || buy(Path("ann".into()), (7, 0));
        assert_eq!(call().await?, "bought");
        let _goods = locker().lock("goods_7").acquire().await?;
        assert_eq!(call().await?, "goods 7");
        let _user = locker().lock("user_ann").acquire().await?;
        assert_eq!(call().await?, "user ann");
        Ok(())
    })
}

#[test]
fn locks_stack_in_an_async_trait_and_around_instrument() -> Outcome {
    #[async_trait]
    trait Shop {
        #[distributed_lock(key = "a_<id>")]
        #[distributed_lock(key = "b_<id>")]
        async fn both(&self, Path(id): Path<u8>) -> Outcome<bool> {
            Ok(is_locked("a_7") && is_locked("b_7"))
        }
    }

    impl Shop for Secret {}

    #[distributed_lock(key = "a_<id>")]
    #[instrument]
    #[distributed_lock(key = "goods_<id>")]
    fn around(Path(id): Path<u8>) -> Outcome<String> {
        assert!(is_locked("a_7"));
        Ok(observe())
    }

    assert!(run(Secret.both(Path(7)))?);
    assert_eq!(traced(async { around(Path(7)) })?, "true around {id}");
    Ok(())
}
