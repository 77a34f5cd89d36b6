//! `#[async_trait]` expands first and moves the parameters into its `async` block itself:
//!
//! ```text
//! fn f<'async_trait>(id: u64, __arg1: Order) -> .. {
//!     Box::pin(async move { let id = id; let Order { sku, .. } = { let __arg1 = __arg1; __arg1 }; .. })
//! }
//! ```
//!
//! Those statements are where the user's patterns are found again.

use proc_macro2::Group;
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Ident, Local, Pat, Signature, Stmt};

use crate::params::{Param, Params};
use crate::precedence::KeepPrecedence;
use crate::syntax::{self, braces};
use crate::words::Words;

pub struct Body(Block);

impl Body {
    pub fn parse(sig: &Signature, block: &Group) -> Option<Self> {
        sig.generics
            .lifetimes()
            .find(|param| param.lifetime.ident == "async_trait")?;
        let mut block = syn::parse2(block.to_token_stream()).ok()?;
        KeepPrecedence.visit_block_mut(&mut block);
        Some(Self(block))
    }

    pub fn restore_patterns(&mut self, params: &mut Params) {
        for param in &mut params.list {
            self.after_binding(&param.argument.clone(), |pattern| {
                if !matches!(pattern, Pat::Ident(name) if name.ident == param.argument) {
                    param.restore(pattern);
                }
                None
            });
        }
    }

    pub fn mark_used(mut self, params: &[Param], words: &Words) -> Group {
        for param in params {
            self.after_binding(&param.argument, |_| {
                Some(Stmt::Item(syn::Item::Verbatim(param.mark_used(words))))
            });
        }
        let statements = self.0.stmts.iter().map(ToTokens::to_token_stream).collect();
        braces(self.0.brace_token.span.join(), statements)
    }

    /// Shows `visit` the pattern of the first `let` that takes `argument`, and inserts what it
    /// returns after that statement. Another attribute may have nested the statements further.
    fn after_binding(&mut self, argument: &Ident, visit: impl FnOnce(&Pat) -> Option<Stmt>) {
        Finder {
            argument,
            visit: Some(visit),
        }
        .visit_block_mut(&mut self.0);
    }
}

struct Finder<'a, F> {
    argument: &'a Ident,
    visit: Option<F>,
}

impl<F: FnOnce(&Pat) -> Option<Stmt>> VisitMut for Finder<'_, F> {
    fn visit_block_mut(&mut self, block: &mut Block) {
        let found = block
            .stmts
            .iter()
            .enumerate()
            .find_map(|(at, statement)| match statement {
                Stmt::Local(local) if takes(local, self.argument) => Some((at, &local.pat)),
                _ => None,
            });
        let Some((at, pattern)) = found else {
            return visit_mut::visit_block_mut(self, block);
        };
        if let Some(statement) = self.visit.take().and_then(|visit| visit(pattern)) {
            block.stmts.insert(at + 1, statement);
        }
    }
}

fn takes(local: &Local, argument: &Ident) -> bool {
    let is_generated = argument.to_string().starts_with("__arg")
        || matches!(&local.pat, Pat::Ident(name) if name.ident == *argument);
    is_generated
        && local
            .init
            .as_ref()
            .is_some_and(|init| yields(&init.expr, argument))
}

fn yields(expr: &Expr, argument: &Ident) -> bool {
    match expr {
        Expr::Block(expr) => {
            matches!(expr.block.stmts.last(), Some(Stmt::Expr(last, None)) if yields(last, argument))
        }
        _ => syntax::ident(expr) == Some(argument),
    }
}
