//! The names that some code may refer to. One too many only hides an unused-variable warning.

use std::collections::HashSet;

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;

use crate::template::unraw;

pub struct Words(HashSet<String>);

impl Words {
    pub fn of(code: &impl ToTokens) -> Self {
        let mut words = Self(HashSet::new());
        words.collect(code.to_token_stream());
        words
    }

    pub fn contains(&self, name: &Ident) -> bool {
        self.0.contains(unraw(&name.to_string()))
    }

    fn collect(&mut self, code: TokenStream) {
        // One dot leads to a field or method, two to the end of a range.
        let mut dots = 0;
        for token in code {
            match &token {
                TokenTree::Group(group) => self.collect(group.stream()),
                TokenTree::Ident(name) if dots != 1 => {
                    self.0.insert(unraw(&name.to_string()).into());
                }
                TokenTree::Literal(text) => self.collect_format_arguments(&text.to_string()),
                _ => {}
            }
            let is_dot = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.');
            dots = if is_dot { dots + 1 } else { 0 };
        }
    }

    /// `format!("{id:width$}")` uses `id` and `width`.
    fn collect_format_arguments(&mut self, text: &str) {
        let fields = text.split('{').filter_map(|rest| rest.split_once('}'));
        for (field, _) in fields {
            for word in field.split(|c| !unicode_ident::is_xid_continue(c)) {
                self.0.insert(word.trim_start_matches('0').into());
            }
        }
    }
}
