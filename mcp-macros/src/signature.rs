//! A function as it was written. Its body stays unparsed, so half-typed code keeps its completions.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Attribute, Expr, FnArg, Generics, Meta, Signature, Visibility};

use crate::attr;

#[derive(Clone)]
pub struct Function {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    /// A block, or the `;` of a function that has none.
    pub body: TokenTree,
}

impl Parse for Function {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        Ok(Self {
            attrs: input.call(Attribute::parse_outer)?,
            vis: input.parse()?,
            sig: input.parse()?,
            body: input.parse()?,
        })
    }
}

impl ToTokens for Function {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        let Self { attrs, vis, sig, body } = self;
        tokens.extend(quote!(#(#attrs)* #vis #sig #body));
    }
}

impl Function {
    /// Removes what Rust does not allow on a parameter: doc comments and `#[arg]`.
    pub fn clean(&mut self) {
        for input in &mut self.sig.inputs {
            let attrs = match input {
                FnArg::Receiver(receiver) => &mut receiver.attrs,
                FnArg::Typed(typed) => &mut typed.attrs,
            };
            attrs.retain(|attr| !attr.path().is_ident("doc") && !attr.path().is_ident("arg"));
        }
    }

    pub fn has_body(&self) -> bool {
        matches!(self.body, TokenTree::Group(_))
    }
}

pub fn named<'a>(attrs: &'a [Attribute], name: &'a str) -> impl Iterator<Item = &'a Attribute> {
    attrs.iter().filter(move |attr| attr.path().is_ident(name))
}

/// An expression for the doc comment, unless it is blank.
pub fn docs(attrs: &[Attribute]) -> Option<TokenStream> {
    let lines: Vec<&Expr> = named(attrs, "doc")
        .filter_map(|attr| match &attr.meta {
            Meta::NameValue(doc) => Some(&doc.value),
            _ => None,
        })
        .collect();
    let literals: Option<Vec<_>> =
        lines.iter().map(|line| Some(without_stars(attr::string(Some(line))?.value()))).collect();
    match literals.map(|lines| lines.join("\n")) {
        Some(text) => (!text.trim().is_empty()).then(|| quote!(#text)),
        None => Some(quote!(::core::concat!(#(#lines, "\n"),*))),
    }
}

/// Removes the column of stars that runs down some block comments.
fn without_stars(comment: String) -> String {
    let Some((first, rest)) = comment.split_once('\n') else { return comment };
    let lines = rest.trim_end().lines().map(|line| line.trim_start().strip_prefix('*'));
    match lines.collect::<Option<Vec<_>>>() {
        Some(lines) => format!("{first}\n{}", lines.join("\n")),
        None => comment,
    }
}

/// A type with the function's own lifetimes left to inference, so that it can be named outside.
pub fn without_lifetimes(ty: TokenStream, generics: &Generics) -> TokenStream {
    let mut after_quote = false;
    let replace = |token: TokenTree| {
        let is_lifetime = after_quote;
        after_quote = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        match token {
            TokenTree::Ident(name)
                if is_lifetime && generics.lifetimes().any(|own| own.lifetime.ident == name) =>
            {
                Ident::new("_", name.span()).into()
            }
            TokenTree::Group(group) if generics.lifetimes().next().is_some() => {
                let mut inner =
                    Group::new(group.delimiter(), without_lifetimes(group.stream(), generics));
                inner.set_span(group.span());
                TokenTree::Group(inner)
            }
            token => token,
        }
    };
    ty.into_iter().map(replace).collect()
}

/// Whether the signature shows that its function stands in an `impl` block.
pub fn is_associated(sig: &Signature) -> bool {
    let names_self = |ty: &dyn ToTokens| mentions(ty.to_token_stream(), "Self");
    names_self(&sig.output)
        || sig.inputs.iter().any(|input| match input {
            FnArg::Receiver(_) => true,
            FnArg::Typed(typed) => names_self(&typed.ty),
        })
}

/// Whether a keyword stands anywhere in a type.
pub fn mentions(ty: TokenStream, keyword: &str) -> bool {
    ty.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == keyword,
        TokenTree::Group(group) => mentions(group.stream(), keyword),
        _ => false,
    })
}
