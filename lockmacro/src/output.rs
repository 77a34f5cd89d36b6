//! What the return type says about the body's value.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericArgument, Path, PathArguments, ReturnType, Signature, Type, TypeParamBound};

use crate::syntax::{ends_with, shown_at};

/// The type of the body's value.
pub struct Output {
    /// As an expression may name it: `_` stands for what only a signature can say.
    pub ty: TokenStream,
    /// No part of `ty` is left to inference.
    pub is_exact: bool,
    pub span: Span,
}

impl Output {
    pub fn of_function(sig: &Signature) -> Self {
        match &sig.output {
            ReturnType::Type(_, ty) => Self::new(ty),
            ReturnType::Default => {
                let span = sig.ident.span();
                Self {
                    ty: quote_spanned!(shown_at(span)=> ()),
                    is_exact: true,
                    span,
                }
            }
        }
    }

    /// For a function that returns the future of an `async` block.
    pub fn of_future(sig: &Signature) -> Self {
        if let Some(Some(output)) = returned_future(sig) {
            return Self::new(output);
        }
        let span = Self::of_function(sig).span;
        Self {
            ty: quote_spanned!(shown_at(span)=> _),
            is_exact: false,
            span,
        }
    }

    fn new(declared: &Type) -> Self {
        let (mut ty, mut eraser) = (declared.clone(), Eraser { erased: false });
        eraser.visit_type_mut(&mut ty);
        Self {
            ty: ty.into_token_stream(),
            is_exact: !eraser.erased,
            span: declared.span(),
        }
    }
}

struct Eraser {
    erased: bool,
}

impl VisitMut for Eraser {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) | Type::Never(_) => {
                *ty = Type::Verbatim(quote_spanned!(shown_at(ty.span())=> _));
                self.erased = true;
            }
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// `Some` if the return type is visibly a future, with its output if that is written too.
pub fn returned_future(sig: &Signature) -> Option<Option<&Type>> {
    match &sig.output {
        ReturnType::Type(_, ty) => future(ty),
        ReturnType::Default => None,
    }
}

fn future(ty: &Type) -> Option<Option<&Type>> {
    let bounds = match ty {
        Type::Group(group) => return future(&group.elem),
        Type::Paren(paren) => return future(&paren.elem),
        Type::Path(ty) => {
            let is = |name| ends_with(&ty.path, name);
            return match last_type_argument(&ty.path) {
                Some(inner) if is("Pin") || is("Box") => future(inner),
                // Some crates' aliases of these names wrap their argument in a `Result`.
                _ if is("BoxFuture") || is("LocalBoxFuture") => Some(None),
                _ => None,
            };
        }
        Type::ImplTrait(ty) => &ty.bounds,
        Type::TraitObject(ty) => &ty.bounds,
        _ => return None,
    };
    bounds.iter().find_map(|bound| match bound {
        TypeParamBound::Trait(bound) if ends_with(&bound.path, "Future") => {
            Some(last_type_argument(&bound.path))
        }
        TypeParamBound::Trait(bound) => {
            let is_future = ["IntoFuture", "TryFuture"]
                .iter()
                .any(|name| ends_with(&bound.path, name));
            is_future.then_some(None)
        }
        _ => None,
    })
}

fn last_type_argument(path: &Path) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &path.segments.last()?.arguments else {
        return None;
    };
    match arguments.args.last()? {
        GenericArgument::Type(ty) => Some(ty),
        GenericArgument::AssocType(assoc) => Some(&assoc.ty),
        _ => None,
    }
}
