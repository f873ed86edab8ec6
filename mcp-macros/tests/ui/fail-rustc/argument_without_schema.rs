#[derive(serde::Deserialize)]
struct Area {
    width: u32,
}

/// Measure an area.
#[mcp::tool]
async fn measure(area: Area) -> u32 {
    area.width
}

fn main() {}
