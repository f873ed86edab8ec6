//! JSON Schema: the form in which it is served, and checking arguments against it.

mod check;
mod compile;
#[cfg(feature = "elicit")]
pub(crate) mod form;
mod mirror;
mod problem;
mod root;
mod tidy;
mod union;

#[cfg(feature = "client")]
pub(crate) use check::canonical;
#[cfg(feature = "http")]
pub(crate) use check::same;
pub(crate) use compile::Checker;
pub(crate) use mirror::{Mirror, mirrors};
pub(crate) use problem::{Findings, list_problems};
pub(crate) use root::{Input, InputBuilder, Output, SchemaFn, show_option};

/// The values of the integer type that schemars names in `format`.
fn integer_range(format: &str) -> Option<(i64, u64)> {
    let pointer = usize::BITS.to_string();
    let (signed, bits) = match format.strip_prefix("uint") {
        Some(bits) => (false, bits),
        None => (true, format.strip_prefix("int")?),
    };
    let bits: u32 = if bits.is_empty() { &pointer } else { bits }.parse().ok()?;
    let unused = 64_u32.checked_sub(bits).filter(|unused| *unused < 64)?;
    Some(if signed {
        (i64::MIN >> unused, (i64::MAX >> unused).unsigned_abs())
    } else {
        (0, u64::MAX >> unused)
    })
}
