//! Functions that `macro_rules!` writes, and names that could clash with generated ones.

use super::{LOCKED, distributed_lock};
use crate::support::{Outcome, is_locked, run};

#[test]
fn fragments_keep_their_meaning() {
    macro_rules! define {
        ($vis:vis $name:ident($pattern:pat, $ty:ty) -> $ret:ty, $key:literal, $ttl:expr, $sum:expr, $body:block) => {
            #[distributed_lock(key = $key, ttl = $ttl)]
            $vis fn $name($pattern: $ty) -> $ret $body

            #[distributed_lock(key = $sum * 2, wait = $sum * 2)]
            async fn doubled() -> $ret {
                assert_eq!(is_locked("6"), LOCKED);
                let doubled = $sum * 2;
                Ok(doubled)
            }

            #[distributed_lock(key = "tripled")]
            fn tripled(_: [u8; $sum * 2]) -> $ret {
                #![allow(clippy::let_and_return)]
                let tripled = $sum * 3;
                Ok(tripled)
            }
        };
    }

    define!(pub(crate) first((id, _), (u8, u8)) -> Outcome<u8>, "goods_<id>", "2s", 1 + 2, {
        assert_eq!(is_locked("goods_4"), LOCKED);
        Ok(id)
    });

    assert_eq!(run(async { first((4, 0)) }).unwrap(), 4);
    assert_eq!(run(doubled()).unwrap(), 6);
    assert_eq!(run(async { tripled([0; 6]) }).unwrap(), 9);
}

#[test]
fn fragments_keep_their_meaning_in_an_async_block() {
    macro_rules! define {
        ($sum:expr) => {
            #[allow(clippy::manual_async_fn)]
            #[distributed_lock(key = format!("{}", $sum * 2))]
            fn doubled() -> impl std::future::Future<Output = Outcome<(u8, bool)>> {
                async {
                    let doubled = $sum * 2;
                    Ok((doubled, is_locked("6")))
                }
            }
        };
    }

    define!(1 + 2);
    assert_eq!(run(doubled()).unwrap(), (6, LOCKED));
}

#[test]
fn a_template_finds_parameters_from_another_expansion() {
    struct Shop(&'static str);

    macro_rules! method {
        ($(#[$attribute:meta])*) => {
            $(#[$attribute])*
            async fn inside(self, id: u8) -> Outcome<bool> {
                Ok(is_locked(&format!("{}_{id}", self.0)))
            }
        };
    }

    macro_rules! locked {
        ($function:item) => {
            #[distributed_lock(key = "<self.0>_<id>")]
            $function
        };
    }

    impl Shop {
        method!(#[distributed_lock(key = "<self.0>_<id>")]);

        locked! {
            fn outside(self, id: u8) -> Outcome<bool> {
                Ok(is_locked(&format!("{}_{id}", self.0)))
            }
        }
    }

    assert_eq!(run(Shop("north").inside(1)).unwrap(), LOCKED);
    assert_eq!(run(async { Shop("north").outside(1) }).unwrap(), LOCKED);
}

#[test]
fn generated_names_neither_hide_nor_take_the_users() {
    #[distributed_lock(key = "<__lock>:<__arg0>:<type>:<r#match>")]
    async fn clash(
        _: u8,
        __lock: u8,
        __arg0: u8,
        __entered: u8,
        __value: u8,
        r#type: u8,
        r#match: u8,
    ) -> Outcome<u8> {
        // The body's own items must not change what its return type means.
        type Outcome = bool;
        let locked: Outcome = is_locked("1:2:5:6");
        assert_eq!(locked, LOCKED);
        Ok(__lock + __arg0 + __entered + __value + r#type + r#match)
    }

    assert_eq!(run(clash(0, 1, 2, 3, 4, 5, 6)).unwrap(), 21);
}

#[test]
fn generated_code_needs_no_prelude() {
    #[no_implicit_prelude]
    mod bare {
        use super::super::distributed_lock;

        #[distributed_lock(keys = ["a_<id>", "b"], on_busy = 0, on_lock_error = |_| 0, mode = read)]
        pub async fn awaiting((id, _): (u8, u8)) -> u8 {
            id
        }

        #[distributed_lock(key = "a", ttl = 1)]
        pub fn blocking() -> crate::support::Outcome<u8> {
            ::core::result::Result::Ok(2)
        }
    }

    assert_eq!(run(bare::awaiting((1, 0))), 1);
    assert_eq!(run(async { bare::blocking() }).unwrap(), 2);
}
