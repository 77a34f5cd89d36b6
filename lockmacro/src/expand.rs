//! Emits the locked function. `docs/options.md` shows the result.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, Result};

use crate::async_trait;
use crate::function::{AsyncBlock, Function};
use crate::options::{Options, Target};
use crate::output::{Output, returned_future};
use crate::params::Params;
use crate::syntax::{ends_with, local, path_at, shown_at, ungroup};
use crate::words::Words;

pub fn attribute(args: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = Function::parse(item.clone())?;
    let async_block = check_shape(&function)?;
    let declared = function.sig.clone();
    let mut params = match async_block {
        Some(_) => Params::in_place(&declared),
        None => Params::take(&mut function.sig),
    };
    let mut trait_body = async_block
        .as_ref()
        .and_then(|found| async_trait::Body::parse(&declared, &found.block));
    let renames = params.hides_a_pattern();
    if let Some(body) = &mut trait_body {
        body.restore_patterns(&mut params);
    }
    let target = Target {
        function: &declared.ident,
        names: &params.names(),
        is_async: declared.asyncness.is_some() || async_block.is_some(),
    };
    let locks = take_locks(&args, &mut function.attrs, &target)?;

    // `#[instrument]` looks for the user's patterns in the signature, so it has to expand first.
    if renames
        && function
            .attrs
            .iter()
            .any(|attr| ends_with(attr.path(), "instrument"))
    {
        return behind_instrument(&args, &locks[0].runtime, item);
    }

    let used = locks.iter().map(|options| {
        let Options {
            lock,
            on_busy,
            on_lock_error,
            ..
        } = options;
        quote!(#lock #on_busy #on_lock_error)
    });
    let used = Words::of(&used.collect::<TokenStream>());
    let statements = match async_block {
        None => {
            let wrapper = Wrapper {
                params: &params,
                output: Output::of_function(&declared),
                is_async: declared.asyncness.is_some(),
            };
            let (move_in, body) = (params.move_in(&used), &function.body);
            // The arm ends the temporaries of the body's last expression before the parameters.
            let (build, run) = wrapper.nest(&locks, &quote!(#move_in match () { () => #body }));
            let refuse_future = wrapper.refuse_future(&locks[0]);
            quote!(#refuse_future #build #run)
        }
        // The block captures only what it names, as it did before. The key is built outside, so
        // the future borrows nothing for its sake.
        Some(AsyncBlock { pin, block }) => {
            let wrapper = Wrapper {
                params: &params,
                output: Output::of_future(&declared),
                is_async: true,
            };
            let body = trait_body.map_or(block, |body| body.mark_used(&params.list, &used));
            let (build, run) = wrapper.nest(&locks, &quote!(match () { () => #body }));
            let hint = wrapper.hint();
            quote!(#build #pin(async move { #hint #run }))
        }
    };
    Ok(function.with_body(&statements))
}

/// Refuses a function that cannot be locked, and finds the `async` block that stands for its body.
fn check_shape(function: &Function) -> Result<Option<AsyncBlock>> {
    let sig = &function.sig;
    if let Some(constness) = sig.constness {
        return Err(Error::new_spanned(
            constness,
            "a `const fn` cannot take a lock; remove `const`",
        ));
    }
    if sig.asyncness.is_some() {
        return Ok(None);
    }
    match AsyncBlock::find(&function.body) {
        None if returned_future(sig).is_some() => Err(Error::new_spanned(
            &sig.output,
            "this function returns a future, which would run after the lock is released; \
             use `async fn`, or make the body one `async` block",
        )),
        found => Ok(found),
    }
}

/// This attribute and those stacked below it, which expand together so that the top one is taken
/// first and all of them see the user's patterns.
fn take_locks(
    args: &TokenStream,
    attrs: &mut Vec<Attribute>,
    target: &Target,
) -> Result<Vec<Options>> {
    let mut locks = vec![Options::parse(args.clone(), Span::call_site(), target)?];
    // A faulty one stays where it is and reports its own mistake.
    attrs.retain(|attr| {
        let stacked = attr
            .meta
            .require_list()
            .ok()
            .filter(|list| ends_with(&list.path, "distributed_lock"));
        let options =
            stacked.and_then(|list| Options::parse(list.tokens.clone(), attr.span(), target).ok());
        options.map(|options| locks.push(options)).is_none()
    });
    Ok(locks)
}

fn behind_instrument(
    args: &TokenStream,
    runtime: &TokenStream,
    item: TokenStream,
) -> Result<TokenStream> {
    let mut function = Function::parse(item)?;
    function
        .attrs
        .insert(0, syn::parse_quote!(#[#runtime::distributed_lock(#args)]));
    function
        .attrs
        .sort_by_key(|attr| ends_with(attr.path(), "distributed_lock"));
    Ok(function.with_body(&function.body.stream()))
}

struct Wrapper<'a> {
    params: &'a Params,
    output: Output,
    is_async: bool,
}

impl Wrapper<'_> {
    /// The statement that builds the first lock, and the expression that runs the rest under it.
    fn nest(&self, locks: &[Options], body: &TokenStream) -> (TokenStream, TokenStream) {
        let body = match &locks[1..] {
            [] => body.clone(),
            inner => {
                let (build, run) = self.nest(inner, body);
                quote!(#build #run)
            }
        };
        // In a statement of its own, so that no temporary of the key lives across an `.await`.
        let (lock, value) = (local("lock"), self.params.lend_to(&locks[0].lock));
        (quote!(let #lock = #value;), self.run(&locks[0], &body))
    }

    fn run(&self, options: &Options, body: &TokenStream) -> TokenStream {
        let [lock, entered, value, error] = ["lock", "entered", "value", "error"].map(local);
        let (runtime, hint) = (&options.runtime, self.hint());
        let (enter, run) = if self.is_async {
            // Unboxed, each argument would take up to four times its size in the caller's future.
            (
                quote!(enter().await),
                quote!(run(::std::boxed::Box::pin(async move { #hint #body })).await),
            )
        } else {
            // A body without a value is reported at the closure's head.
            let head = quote_spanned!(shown_at(self.output.span)=> move ||);
            (
                quote!(enter_blocking()),
                quote!(run_blocking(#head { #hint #body })),
            )
        };
        let lease = options.lease.iter();
        let fenced = options.lease.as_ref().map(|_| quote!(.fenced()));
        let on_busy = options
            .on_busy
            .iter()
            .map(|value| self.params.give_to(value));
        let report = self.report(options);
        quote! {
            let #error = match #lock #fenced.#enter {
                ::core::result::Result::Ok(#entered) => {
                    #(let #lease = #entered.lease();)*
                    match #entered.#run {
                        ::core::result::Result::Ok(#value) => return #value,
                        ::core::result::Result::Err(#error) => #error,
                    }
                }
                #(::core::result::Result::Err(#error) if #error.kind() == #runtime::LockErrorKind::Busy => {
                    #[allow(unreachable_code, clippy::diverging_sub_expression)]
                    return #on_busy;
                })*
                ::core::result::Result::Err(#error) => #error,
            };
            #report
        }
    }

    /// A `return` that is never taken. It tells a closure or `async` block its type before the
    /// body is checked, which `?` and coercions need.
    fn hint(&self) -> TokenStream {
        let (ty, value) = (&self.output.ty, local("value"));
        quote_spanned! {shown_at(self.output.span)=>
            if let ::core::option::Option::Some(#value) = ::core::option::Option::None::<#ty> {
                return #value;
            }
        }
    }

    /// Turns the `LockError` into the function's value.
    fn report(&self, options: &Options) -> TokenStream {
        let (runtime, ty, error) = (&options.runtime, &self.output.ty, local("error"));
        let Some(handler) = &options.on_lock_error else {
            return quote_spanned! {shown_at(self.output.span)=>
                <#ty as #runtime::__private::CarriesLockError>::carry(#error)
            };
        };
        let span = shown_at(handler.span());
        match ungroup(handler) {
            Expr::Closure(_) => {
                quote_spanned!(span=> #runtime::__private::handle::<#ty>(#error, #handler))
            }
            _ => quote_spanned!(span=> (#handler)(#error)),
        }
    }

    /// Catches a future behind an alias. Without `on_lock_error` only a `Result` compiles anyway.
    fn refuse_future(&self, options: &Options) -> Option<TokenStream> {
        let (runtime, Output { ty, is_exact, span }) = (&options.runtime, &self.output);
        (!self.is_async && *is_exact && options.on_lock_error.is_some()).then(|| {
            let runtime = path_at(runtime, *span);
            quote_spanned! {shown_at(*span)=>
                #runtime::__private::refuse_future(#runtime::__private::returns::<#ty>().kind());
            }
        })
    }
}
