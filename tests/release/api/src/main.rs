//! Prints the public items of a crate, one to a line, from the JSON that rustdoc writes.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api RUSTDOC_JSON")?;
    // Auto traits stay in, since a type that stops being `Send` breaks programs too.
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    api.items().for_each(|item| println!("{item}"));
    Ok(())
}
