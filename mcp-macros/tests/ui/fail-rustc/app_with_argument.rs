/// Work.
#[mcp::app("ui://sales/chart")]
fn page(year: u16) -> String {
    format!("<!doctype html>{year}")
}

fn main() {}
