//! A stand-in for `#[distributed_lock]`, so that one test source compiles with and without it.

use proc_macro::TokenStream;

/// Leaves the item as it is.
#[proc_macro_attribute]
pub fn inert(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}
