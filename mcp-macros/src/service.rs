//! `#[mcp::service]`.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::discouraged::Speculative;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, ImplItem, ItemImpl, Meta, parse_quote};

use crate::attr::{self, Settings};
use crate::errors::Errors;
use crate::model::{Handler, Kind};
use crate::signature::{self, Function};
use crate::validate::{Place, validate};
use crate::{expand, function};

pub const ONE_ROLE: &str =
    "a function is one tool, prompt or resource; write a second function that calls this one";

/// Replaces the options of a method's attribute. The attribute stays, so that it still has to
/// resolve and an import of it counts as used.
const HANDLED: &str = "__handled_by_service";

pub fn is_handled(options: &TokenStream) -> bool {
    matches!(options.clone().into_iter().next(), Some(TokenTree::Ident(word)) if word == HANDLED)
}

pub fn kind_of(attr: &Attribute) -> Option<Kind> {
    Kind::named(&attr.path().segments.last()?.ident)
}

enum Member {
    Method(Box<Function>),
    Other(TokenStream),
}

pub fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let mut settings = Settings::default();
    settings.read(options, "`#[mcp::service]`", &[attr::CRATE], &mut errors);
    if let Some(text) = &settings.leading {
        errors.add(text, "a service has no name; to prefix its handlers, use `Server::prefixed`");
    }
    let root = settings.root(&mut errors);
    let Some((head, block, body)) = split(&item) else {
        errors.add(
            function::keyword(&item),
            "`#[mcp::service]` goes on an `impl` block; move it to the one that holds the handlers",
        );
        return quote!(#errors #item);
    };
    let Some(members) = errors.keep(members.parse2(body.stream())) else {
        return quote!(#errors #item);
    };
    if let Some((name, _)) = &block.trait_ {
        errors.add(name, "`#[mcp::service]` cannot go on the `impl` of a trait; move the handlers to a plain `impl` block");
    }

    let self_ty = &block.self_ty;
    let service = self_ty.to_token_stream().to_string().replace(' ', "");
    let (mut contents, mut definitions) = (TokenStream::new(), Vec::new());
    let mut handlers: Vec<Handler> = Vec::new();
    let mut has_handlers = false;
    for member in members {
        let mut method = match member {
            Member::Method(method) => method,
            Member::Other(tokens) => {
                contents.extend(tokens);
                continue;
            }
        };
        let errors_before = errors.count();
        if let Some(handler) = take_handler(&mut method, &mut errors) {
            has_handlers = true;
            let cfgs: Vec<_> = signature::named(&method.attrs, "cfg").collect();
            if errors.count() == errors_before {
                let allow_deprecated = handler.is_deprecated.then(|| quote!(#[allow(deprecated)]));
                let definition = expand::definition(&handler, Some(&service));
                definitions.push(quote!(#(#cfgs)* #allow_deprecated __all.push(*#definition);));
                // Under `#[cfg]` two namesakes may never meet. If they do, the server says so.
                if cfgs.is_empty() {
                    check_distinct(&handler, &handlers, &mut errors);
                    handlers.push(handler);
                }
            }
        }
        method.to_tokens(&mut contents);
    }
    if !has_handlers && errors.count() == 0 {
        errors.add(self_ty, "this service offers nothing; mark a method `#[mcp::tool]`, `#[mcp::prompt]` or `#[mcp::resource(..)]`");
    }

    let mut new_body = Group::new(Delimiter::Brace, contents);
    new_body.set_span(body.span());
    let mut generics = block.generics.clone();
    if !generics.params.is_empty() {
        let bound = parse_quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static);
        generics.make_where_clause().predicates.push(bound);
    }
    let (parameters, _, bounds) = generics.split_for_impl();
    quote! {
        #errors
        #head #new_body

        #[diagnostic::do_not_recommend]
        impl #parameters #root::__private::Service for #self_ty #bounds {
            fn __shared_definitions(
                __this: #root::__private::Arc<Self>,
            ) -> #root::__private::Vec<#root::__private::Definition> {
                use #root::__private as __mcp;
                let mut __all = __mcp::Vec::new();
                #(#definitions)*
                __all
            }
        }
    }
}

/// An `impl` block's tokens up to its body, those tokens parsed, and the body.
fn split(item: &TokenStream) -> Option<(TokenStream, ItemImpl, Group)> {
    let mut tokens: Vec<_> = item.clone().into_iter().collect();
    let TokenTree::Group(body) = tokens.pop()? else { return None };
    let head: TokenStream = tokens.into_iter().collect();
    let block = syn::parse2(quote!(#head {})).ok()?;
    Some((head, block, body))
}

fn members(input: ParseStream<'_>) -> syn::Result<Vec<Member>> {
    let inner = input.call(Attribute::parse_inner)?;
    let mut members = vec![Member::Other(quote!(#(#inner)*))];
    while !input.is_empty() {
        let ahead = input.fork();
        members.push(match ahead.parse() {
            Ok(method) => {
                input.advance_to(&ahead);
                Member::Method(Box::new(method))
            }
            Err(_) => Member::Other(input.parse::<ImplItem>()?.into_token_stream()),
        });
    }
    Ok(members)
}

/// Reads the handler that a method is marked as, and leaves an ordinary method.
fn take_handler(method: &mut Function, errors: &mut Errors) -> Option<Handler> {
    let mut found = None;
    for attr in &mut method.attrs {
        let Some(kind) = kind_of(attr) else { continue };
        match &attr.meta {
            _ if found.is_some() => errors.add(&attr, ONE_ROLE),
            Meta::List(list) => found = Some((kind, list.tokens.clone())),
            Meta::Path(_) => found = Some((kind, TokenStream::new())),
            Meta::NameValue(pair) => {
                errors.add(&pair.value, "options go in parentheses, as in `(name = \"search\")`");
                found = Some((kind, TokenStream::new()));
            }
        }
        let (path, handled) = (attr.path(), quote::format_ident!("{HANDLED}"));
        attr.meta = parse_quote!(#path(#handled));
    }
    let (kind, options) = found?;
    let handler = Handler::read(kind, options, method, errors);
    validate(&handler, Place::InService, errors);
    method.clean();
    Some(handler)
}

fn check_distinct(handler: &Handler, earlier: &[Handler], errors: &mut Errors) {
    let key = handler.key();
    if let Some(other) = earlier
        .iter()
        .find(|other| other.kind == handler.kind && other.key().value() == key.value())
    {
        let (noun, method) = (handler.kind.noun(), &other.sig.ident);
        let what = if handler.kind == Kind::Resource { "URI" } else { "`name`" };
        errors.add(
            key,
            format!(
                "the method `{method}` is already the {noun} `{}`; give one of them another {what}",
                key.value()
            ),
        );
    }
}
