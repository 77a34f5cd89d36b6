use std::time::Duration;

/// A [`Duration`], or an integer number of seconds.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `std::time::Duration` or an integer number of seconds"
)]
pub trait IntoDuration {
    /// The duration, or `None` if it is negative.
    fn into_duration(self) -> Option<Duration>;
}

impl IntoDuration for Duration {
    fn into_duration(self) -> Option<Duration> {
        Some(self)
    }
}

#[diagnostic::do_not_recommend]
impl<T: IntoDuration + Copy> IntoDuration for &T {
    fn into_duration(self) -> Option<Duration> {
        (*self).into_duration()
    }
}

macro_rules! seconds {
    ($($integer:ty)*) => {$(
        #[diagnostic::do_not_recommend]
        impl IntoDuration for $integer {
            fn into_duration(self) -> Option<Duration> {
                u64::try_from(self).ok().map(Duration::from_secs)
            }
        }
    )*};
}
seconds!(u8 u16 u32 u64 usize i8 i16 i32 i64 isize);
