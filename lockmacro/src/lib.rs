use proc_macro::TokenStream;

#[proc_macro_attribute]
pub fn distributed_lock(_: TokenStream, _: TokenStream) -> TokenStream {
    unimplemented!()
}
