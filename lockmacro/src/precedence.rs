//! `macro_rules!` puts an invisible group around `$sum`. rustc ignores that group once it has been
//! taken apart and emitted again, which turns `$sum * 2` into `1 + 2 * 2`. So code that is emitted
//! again gets parentheses there.

use proc_macro2::{Delimiter, Group, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprParen, token};

use crate::syntax::shown_at;

/// For parsed code.
pub struct KeepPrecedence;

impl VisitMut for KeepPrecedence {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Group(group) = expr
            && has_operator(&group.expr)
        {
            *expr = Expr::Paren(ExprParen {
                attrs: group.attrs.clone(),
                paren_token: token::Paren(shown_at(group.group_token.span)),
                expr: group.expr.clone(),
            });
        }
    }
}

/// For a token of code that is not parsed.
pub fn keep_precedence(token: TokenTree) -> TokenTree {
    match &token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::None
                && syn::parse2(group.stream()).is_ok_and(|expr| has_operator(&expr)) =>
        {
            let mut parentheses = Group::new(Delimiter::Parenthesis, group.stream());
            parentheses.set_span(shown_at(group.span()));
            parentheses.into()
        }
        _ => token,
    }
}

fn has_operator(expr: &Expr) -> bool {
    use Expr::{Binary, Cast, Closure, Range, Reference, Unary};
    matches!(
        expr,
        Binary(_) | Cast(_) | Closure(_) | Range(_) | Reference(_) | Unary(_)
    )
}
