/// Work.
#[mcp::app("ui://sales/chart", permissions = ["camera", "usb"])]
fn page() -> &'static str {
    "<!doctype html>"
}

fn main() {}
