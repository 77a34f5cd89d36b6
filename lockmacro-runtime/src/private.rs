//! What the attribute's generated code calls. Not public API.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::LockError;

#[diagnostic::on_unimplemented(
    message = "the return type `{Self}` cannot carry a `LockError`",
    label = "a lock that is busy, unavailable or lost has to be reported here",
    note = "return a `Result` whose error type implements `From<LockError>`",
    note = "or add `on_lock_error = |error| ...` to turn the error into the function's value",
    note = "or, if this type is a future, use `async fn`"
)]
pub trait CarriesLockError {
    fn carry(error: LockError) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<LockError>> CarriesLockError for Result<T, E> {
    fn carry(error: LockError) -> Self {
        Err(error.into())
    }
}

/// Gives an `on_lock_error` closure its signature, so that it needs no annotations.
pub fn handle<R>(error: LockError, handler: impl FnOnce(LockError) -> R) -> R {
    handler(error)
}

/// `Display`, with a message that does not recommend `{:?}`, which a template does not have.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a lock key, because it does not implement `Display`",
    label = "written into the key here",
    note = "use a field of it, as in `<order.id>`, or implement `Display` for it"
)]
pub trait KeyPart: Display {}

#[diagnostic::do_not_recommend]
impl<T: Display + ?Sized> KeyPart for T {}

/// The result does not mention `T`, so a `T` without `Display` gives one error, not one per use.
pub fn key_part<'a, T: KeyPart + ?Sized>(value: &'a &T) -> &'a dyn Display {
    value
}

/// Finds a future behind a type alias: `returns::<T>().kind()` is `IsFuture` where the bound of
/// that method holds, and otherwise falls through `Deref` to `IsValue`.
pub struct Returns<T>(PhantomData<T>);
pub struct IsFuture;
pub struct IsValue;

pub fn returns<T>() -> Returns<T> {
    Returns(PhantomData)
}

impl<T: Future> Returns<T> {
    pub fn kind(&self) -> IsFuture {
        IsFuture
    }
}

impl<T> Deref for Returns<T> {
    type Target = IsValue;

    fn deref(&self) -> &IsValue {
        &IsValue
    }
}

impl IsValue {
    pub fn kind(&self) -> IsValue {
        IsValue
    }
}

#[diagnostic::on_unimplemented(
    message = "this function returns a future, which would run after the lock is released",
    label = "use `async fn`, or make the body one `async` block"
)]
pub trait NotAFuture {}

#[diagnostic::do_not_recommend]
impl NotAFuture for IsValue {}

pub fn refuse_future(_: impl NotAFuture) {}
