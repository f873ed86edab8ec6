//! `#[cfg_attr]` on the methods of a service, which reaches the macro unevaluated.

use std::mem;

use proc_macro2::{TokenStream, TokenTree};
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;
use syn::{Attribute, FnArg, Meta, Token, parse_quote};

use crate::service::kind_of;
use crate::signature::Function;

/// The predicate and the attributes of a `cfg_attr`. A malformed one is left to the compiler.
fn parts(attr: &Attribute) -> Option<(TokenStream, Vec<Attribute>)> {
    if !attr.path().is_ident("cfg_attr") {
        return None;
    }
    let parser = |input: ParseStream<'_>| {
        let mut predicate = TokenStream::new();
        while !input.peek(Token![,]) {
            predicate.extend([input.parse::<TokenTree>()?]);
        }
        input.parse::<Token![,]>()?;
        let metas = Punctuated::<Meta, Token![,]>::parse_terminated(input)?;
        Ok((predicate, metas.into_iter().map(|meta| Attribute { meta, ..attr.clone() }).collect()))
    };
    attr.parse_args_with(parser).ok()
}

/// Whether this attribute, or one that it may turn into, is wanted.
fn may_be(attr: &Attribute, is_wanted: fn(&Attribute) -> bool) -> bool {
    is_wanted(attr)
        || parts(attr).is_some_and(|(_, inner)| inner.iter().any(|attr| may_be(attr, is_wanted)))
}

fn shapes_handler(attr: &Attribute) -> bool {
    kind_of(attr).is_some()
        || ["doc", "arg", "cfg", "deprecated"].iter().any(|name| attr.path().is_ident(name))
}

/// The attributes of a method, and those of each parameter.
fn lists(method: &mut Function) -> impl Iterator<Item = &mut Vec<Attribute>> {
    let parameters = method.sig.inputs.iter_mut().map(|input| match input {
        FnArg::Receiver(receiver) => &mut receiver.attrs,
        FnArg::Typed(typed) => &mut typed.attrs,
    });
    [&mut method.attrs].into_iter().chain(parameters)
}

pub fn may_be_handler(method: &Function) -> bool {
    method.attrs.iter().any(|attr| may_be(attr, |attr| kind_of(attr).is_some()))
}

/// A predicate on which the definition of this handler depends.
pub fn first_open(method: &mut Function) -> Option<TokenStream> {
    let shaping = lists(method).flatten().filter(|attr| may_be(attr, shapes_handler));
    shaping.filter_map(|attr| Some(parts(attr)?.0)).find(|own| own.to_string() != "false")
}

/// Rewrites the attributes for the case that a predicate holds, or does not.
pub fn settle(method: &mut Function, predicate: &TokenStream, holds: bool) {
    let predicate = predicate.to_string();
    for attrs in lists(method) {
        for attr in mem::take(attrs) {
            match parts(&attr).filter(|(own, _)| own.to_string() == predicate) {
                Some((_, inner)) if holds => attrs.extend(inner),
                // It stays, so that the method is still known as one that may be a handler.
                Some((_, inner)) => {
                    let metas = inner.iter().map(|attr| &attr.meta);
                    attrs.push(parse_quote!(#[cfg_attr(false, #(#metas),*)]));
                }
                None => attrs.push(attr),
            }
        }
    }
}
