//! The [`macro@distributed_lock`] attribute. Depend on `lockmacro-runtime`, which re-exports it
//! and holds everything that runs.

mod async_trait;
mod duration;
mod expand;
mod fallback;
mod function;
mod key;
mod options;
mod output;
mod params;
mod syntax;
mod template;

use proc_macro::TokenStream;

/// Runs the function under a lock that all processes on one Redis share.
#[proc_macro_attribute]
pub fn distributed_lock(args: TokenStream, item: TokenStream) -> TokenStream {
    expand::attribute(args.clone().into(), item.clone().into())
        .unwrap_or_else(|error| fallback::beside(&error, args.into(), item.into()))
        .into()
}
