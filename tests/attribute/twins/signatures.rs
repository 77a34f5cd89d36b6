//! Receivers, generics, qualifiers and attributes.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use super::{LOCKED, distributed_lock};
use crate::support::{Outcome, is_locked, run};

fn check(key: &str) {
    assert_eq!(is_locked(key), LOCKED, "{key}");
}

#[derive(Clone, Copy)]
struct Counter {
    name: &'static str,
    count: u32,
}

const COUNTER: Counter = Counter {
    name: "visits",
    count: 0,
};

/// One method for each receiver, and a test that calls them all.
macro_rules! receivers {
    ($module:ident, $($async:ident)?, $($await:ident)?) => {
        mod $module {
            use super::*;

            struct Till(Counter);

            impl Till {
                fn read(&self) -> Outcome<u32> {
                    check("till_visits");
                    Ok(self.0.count)
                }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn shared(&self) -> Outcome<u32> { self.read() }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn unique(&mut self) -> Outcome<&mut u32> {
                    self.read()?;
                    Ok(&mut self.0.count)
                }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn owned(mut self) -> Outcome<Self> {
                    self.0.count = self.read()? + 1;
                    Ok(self)
                }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn pinned(mut self: Pin<&mut Self>) -> Outcome {
                    self.0.count = self.read()? + 1;
                    Ok(())
                }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn boxed(self: Box<Self>) -> Outcome<Box<Self>> { self.read().map(|_| self) }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn counted(self: Rc<Self>) -> Outcome<u32> { self.read() }

                #[distributed_lock(key = "till_<self.0.name>")]
                $($async)? fn atomic(self: &Arc<Self>) -> Outcome<u32> { self.read() }
            }

            #[test]
            fn every_receiver_works() -> Outcome {
                run(async {
                    let mut till = Till(COUNTER);
                    *till.unique()$(.$await)?? += 1;
                    Pin::new(&mut till).pinned()$(.$await)??;
                    let till = Box::new(till.owned()$(.$await)??).boxed()$(.$await)??;
                    assert_eq!(till.shared()$(.$await)??, 3);
                    assert_eq!(Rc::new(Till(till.0)).counted()$(.$await)??, 3);
                    assert_eq!(Arc::new(*till).atomic()$(.$await)??, 3);
                    Ok(())
                })
            }
        }
    };
}

receivers!(blocking, ,);
receivers!(awaiting, async, await);

#[test]
fn trait_methods_are_locked() -> Outcome {
    trait Named {
        type Count;

        fn name(&self) -> &str;

        async fn native(&self) -> Outcome<Self::Count>;

        #[distributed_lock(key = self.name())]
        fn provided(&self) -> Outcome<&str> {
            check("visits");
            Ok(self.name())
        }

        #[distributed_lock(key = "times_<times>")]
        async fn provided_async(&self, times: usize) -> Outcome<String> {
            check("times_2");
            Ok(self.name().repeat(times))
        }
    }

    impl Named for Counter {
        type Count = u32;

        fn name(&self) -> &str {
            self.name
        }

        #[distributed_lock(key = "<self.name>")]
        async fn native(&self) -> Outcome<Self::Count> {
            check("visits");
            Ok(self.count)
        }
    }

    run(async {
        assert_eq!(COUNTER.provided()?, "visits");
        assert_eq!(COUNTER.provided_async(2).await?, "visitsvisits");
        assert_eq!(COUNTER.native().await?, 0);
        Ok(())
    })
}

#[test]
fn generics_lifetimes_and_impl_trait_arguments() -> Outcome {
    #[distributed_lock(key = "<tag>:<suffix>")]
    async fn pick<'a, T, S, const N: usize>(
        items: &'a mut [T; N],
        tag: impl Display,
        suffix: &S,
        mut test: impl FnMut(&T) -> bool,
    ) -> Outcome<Option<&'a mut T>>
    where
        S: Display + ?Sized,
    {
        check("5:x");
        Ok(items.iter_mut().find(|item| test(item)))
    }

    #[distributed_lock(key = "split")]
    fn skip<'a>(mut text: &'a str, cursor: &mut &'a str) -> Outcome<&'a str> {
        *cursor = text;
        text = &text[1..];
        Ok(text)
    }

    run(async {
        let (mut items, mut cursor) = ([1, 2, 3], "");
        *pick(&mut items, 5, "x", |item| *item == 2).await?.unwrap() = 0;
        assert_eq!(items, [1, 0, 3]);
        assert_eq!((skip("ab", &mut cursor)?, cursor), ("b", "ab"));
        Ok(())
    })
}

#[test]
#[allow(unsafe_code)]
fn qualifiers_stay() -> Outcome {
    #[allow(unsafe_op_in_unsafe_fn)]
    #[distributed_lock(key = "pointer")]
    unsafe fn read(pointer: *const u8) -> Outcome<u8> {
        Ok(*pointer)
    }

    #[distributed_lock(key = "pointer")]
    async unsafe fn read_later(pointer: *const u8) -> Outcome<u8> {
        Ok(unsafe { *pointer })
    }

    #[distributed_lock(key = "c_<number>", on_lock_error = |_| -1)]
    pub(crate) extern "C" fn double(number: i32) -> i32 {
        check("c_2");
        number * 2
    }

    run(async {
        let from_c: extern "C" fn(i32) -> i32 = double;
        assert_eq!(from_c(2), 4);
        // SAFETY: both point to a constant.
        assert_eq!(unsafe { (read(&1)?, read_later(&2).await?) }, (1, 2));
        Ok(())
    })
}

#[test]
fn recursion_re_enters() {
    #[distributed_lock(key = "factorial")]
    fn factorial(n: u64) -> Outcome<u64> {
        Ok(if n == 0 { 1 } else { n * factorial(n - 1)? })
    }

    #[distributed_lock(key = "sum")]
    async fn sum(n: u64) -> Outcome<u64> {
        Ok(if n == 0 {
            0
        } else {
            n + Box::pin(sum(n - 1)).await?
        })
    }

    assert_eq!(run(async { factorial(5) }).unwrap(), 120);
    assert_eq!(run(sum(4)).unwrap(), 10);
}

#[test]
fn parameters_may_be_configured_away() {
    #[distributed_lock(key = "<id>:<part>")]
    async fn configured(
        #[cfg(not(test))] id: Missing,
        #[cfg(test)] id: u8,
        #[cfg(not(test))] (part, _): Missing,
        #[cfg(test)] [part, ..]: [u8; 2],
        #[cfg(not(test))] _: Missing,
    ) -> Outcome<u8> {
        check("1:2");
        Ok(id + part)
    }

    assert_eq!(run(configured(1, [2, 3])).unwrap(), 3);
}

#[test]
#[deny(non_snake_case, unfulfilled_lint_expectations)]
#[allow(clippy::mixed_attributes_style)]
fn other_attributes_stay_in_force() {
    /// Above.
    #[inline]
    #[distributed_lock(key = "<Id>")]
    #[track_caller]
    /// Below.
    fn Shout(Id: u8, #[expect(unused_mut)] mut more: u8) -> Outcome<u8> {
        //! Inside.
        #![allow(non_snake_case)]
        check("1");
        Ok(Id + more)
    }

    assert_eq!(run(async { Shout(1, 2) }).unwrap(), 3);
}

#[test]
fn every_irrefutable_pattern_binds() {
    struct Unit;

    #[distributed_lock(key = "<a>:<b>:<c>:<d>:<whole.1>:<e>")]
    fn sum(
        Unit: Unit,
        &a: &u8,
        (b, _): &mut (u8, u8),
        (Ok(c) | Err(c)): Result<u8, u8>,
        whole @ (mut d, _): (u8, u8),
        [.., e]: [u8; 3],
    ) -> Outcome<u8> {
        check("1:2:3:4:5:6");
        *b += 1;
        d += 1;
        Ok(a + *b + c + d + whole.1 + e)
    }

    let total = run(async { sum(Unit, &1, &mut (2, 0), Err(3), (4, 5), [0, 0, 6]) });
    assert_eq!(total.unwrap(), 23);
}
