//! Turns `key` or `keys` into the call that makes a `Lock`, checking templates against the
//! function's parameters.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Index, Lit, LitStr, Result};

use crate::options::Target;
use crate::syntax::{literal, nearest, path_at, shown_at, ungroup};
use crate::template::{self, Piece, unraw};

const MAX_KEY_BYTES: usize = 4096;
const MAX_KEYS: usize = 1000;

/// What the keys of one function are built from.
pub struct Keys<'a> {
    pub runtime: &'a TokenStream,
    pub target: &'a Target<'a>,
}

impl Keys<'_> {
    pub fn one(&self, key: &Expr) -> Result<TokenStream> {
        if let Expr::Array(_) = ungroup(key) {
            let fault = "`key` takes one key; for several, write `keys = [...]`";
            return Err(Error::new_spanned(key, fault));
        }
        let (runtime, text, label) = (self.runtime, self.text(key)?, self.label([key]));
        Ok(quote!(#runtime::Lock::new(#text).label(#label)))
    }

    pub fn many(&self, keys: &Expr) -> Result<TokenStream> {
        let refuse = |fault| Err(Error::new_spanned(keys, fault));
        let mut label = self.target.function.unraw().to_string();
        let list = match ungroup(keys) {
            Expr::Lit(_) => {
                return refuse(
                    "`keys` takes a list, as in `keys = [\"a_<x>\", \"b_<y>\"]`; for one key, write `key = ...`",
                );
            }
            Expr::Array(array) if array.elems.is_empty() => {
                return refuse(
                    "`keys` is empty, so nothing would be locked; list at least one key",
                );
            }
            Expr::Array(array) if array.elems.len() > MAX_KEYS => {
                return refuse("a call can lock at most 1,000 keys; use fewer, wider ones");
            }
            Expr::Array(array) => {
                label = self.label(&array.elems);
                let texts = array.elems.iter().map(|key| self.text(key));
                let texts = texts.collect::<Result<Vec<_>>>()?;
                quote!([#(&#texts as &dyn ::core::fmt::Display),*])
            }
            // A collection is borrowed, because the body still needs it.
            Expr::Path(_) | Expr::Field(_) => quote_spanned!(shown_at(keys.span())=> #keys.iter()),
            _ => keys.to_token_stream(),
        };
        let runtime = path_at(self.runtime, keys.span());
        Ok(quote_spanned!(shown_at(keys.span())=> #runtime::Lock::all(#list).label(#label)))
    }

    /// Names the lock in metrics, so it holds no run-time value.
    fn label<'e>(&self, keys: impl IntoIterator<Item = &'e Expr>) -> String {
        let templates: Option<Vec<_>> = keys
            .into_iter()
            .map(|key| as_template(key).map(LitStr::value))
            .collect();
        templates.map_or_else(
            || self.target.function.unraw().to_string(),
            |all| all.join(","),
        )
    }

    /// A `Display` value that only borrows.
    fn text(&self, key: &Expr) -> Result<TokenStream> {
        match as_template(key) {
            Some(template) => self
                .fill(template)
                .map_err(|fault| Error::new_spanned(key, fault)),
            None => {
                self.refuse_template_in_macro(key)?;
                Ok(self.part(key.span(), key))
            }
        }
    }

    /// `format!("goods_<id>")` would be one lock for every call.
    fn refuse_template_in_macro(&self, key: &Expr) -> Result<()> {
        let Expr::Macro(call) = ungroup(key) else {
            return Ok(());
        };
        let texts = call.mac.tokens.clone().into_iter();
        for text in texts.filter_map(|token| syn::parse2::<LitStr>(token.into()).ok()) {
            for piece in template::parse(&text.value()).unwrap_or_default() {
                if let Piece::Placeholder(path) = piece
                    && self.find(&path[0]).is_some()
                {
                    let fault = format!(
                        "`<{}>` is not filled in inside a macro call; write the key as one \
                         string literal, or pass the value as an argument of `format!`",
                        path.join(".")
                    );
                    return Err(Error::new(text.span(), fault));
                }
            }
        }
        Ok(())
    }

    fn part(&self, span: Span, value: impl ToTokens) -> TokenStream {
        let runtime = self.runtime;
        quote_spanned!(shown_at(span)=> #runtime::__private::key_part(&&(#value)))
    }

    fn fill(&self, template: &LitStr) -> std::result::Result<TokenStream, String> {
        let pieces = template::parse(&template.value())?;
        let (mut format, mut values, mut fixed_bytes) = (String::new(), Vec::new(), 0);
        for piece in &pieces {
            match piece {
                Piece::Text(text) => {
                    self.refuse_format_habit(text, pieces.len() == 1)?;
                    fixed_bytes += text.len();
                    format += &text.replace('{', "{{").replace('}', "}}");
                }
                Piece::Placeholder(path) => {
                    format += "{}";
                    values.push(self.part(template.span(), self.place(path, template.span())?));
                }
            }
        }
        if fixed_bytes > MAX_KEY_BYTES {
            return Err(format!(
                "this key has {fixed_bytes} bytes, over the limit of 4 KiB; shorten it"
            ));
        }
        Ok(quote!(::core::format_args!(#format #(, #values)*)))
    }

    /// The expression that a placeholder stands for.
    fn place(&self, path: &[String], span: Span) -> std::result::Result<TokenStream, String> {
        let mut root = self
            .find(&path[0])
            .ok_or_else(|| self.unknown(path))?
            .clone();
        // The parameter's own hygiene finds it wherever `macro_rules!` took the template from.
        root.set_span(root.span().located_at(span));
        let fields = path[1..]
            .iter()
            .map(|field| match (field.parse(), unraw(field)) {
                (Ok(index), _) => Index { index, span }.into_token_stream(),
                (_, name @ ("_" | "crate" | "self" | "Self" | "super")) => {
                    Ident::new(name, span).into_token_stream()
                }
                (_, name) => Ident::new_raw(name, span).into_token_stream(),
            });
        Ok(quote_spanned!(span=> #root #(.#fields)*))
    }

    fn find(&self, name: &str) -> Option<&Ident> {
        self.target
            .names
            .iter()
            .find(|known| known.unraw() == unraw(name))
    }

    fn unknown(&self, path: &[String]) -> String {
        let name = unraw(&path[0]);
        let known: Vec<_> = self
            .target
            .names
            .iter()
            .map(|name| name.unraw().to_string())
            .collect();
        let advice = match nearest(name, known.iter().map(String::as_str)) {
            Some(near) => format!(
                "did you mean `<{}>`?",
                [&[near.into()], &path[1..]].concat().join(".")
            ),
            None if known.is_empty() => "add the parameter, or remove the placeholder".into(),
            None => format!("a placeholder can name `{}`", known.join("`, `")),
        };
        format!(
            "`{}` has no parameter `{name}`; {advice}",
            self.target.function
        )
    }

    /// Braces are Redis hash tags, unless they hold what `format!` would have filled in.
    fn refuse_format_habit(
        &self,
        text: &str,
        is_whole_key: bool,
    ) -> std::result::Result<(), String> {
        for (inside, _) in text
            .split('{')
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
        {
            let argument = inside.split(':').next().unwrap_or_default().trim();
            let meant = match template::parse_path(argument) {
                Some(path) if self.find(&path[0]).is_some() => argument.to_owned(),
                None if is_whole_key && matches!(argument, "" | "0") => {
                    match self.target.names.iter().find(|name| *name != "self") {
                        Some(first) => first.to_string(),
                        None => continue,
                    }
                }
                _ => continue,
            };
            return Err(format!(
                "`{{{inside}}}` is not filled in, so every call would share one lock; \
                 write `<{meant}>`, or `{{<{meant}>}}` for a Redis hash tag"
            ));
        }
        Ok(())
    }
}

fn as_template(key: &Expr) -> Option<&LitStr> {
    match literal(key) {
        Some(Lit::Str(template)) => Some(template),
        _ => None,
    }
}
