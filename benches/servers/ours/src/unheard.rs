//! Tools that emit in a loop, and return how often the process allocated meanwhile.

use std::alloc::System;
use std::hint::black_box;

use mcp::Context;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Log a number of lines.
#[mcp::tool]
async fn log(count: u32, ctx: Context) -> usize {
    let region = Region::new(ALLOCATOR);
    for line in 1..=count {
        black_box(&ctx).info(line).await;
    }
    allocations(&region)
}

/// Report each of a number of steps.
#[mcp::tool]
async fn progress(count: u32, ctx: Context) -> usize {
    let region = Region::new(ALLOCATOR);
    for step in 1..=count {
        black_box(&ctx).report_progress(step, count).await;
    }
    allocations(&region)
}

fn allocations(region: &Region<'_, System>) -> usize {
    let change = region.change();
    change.allocations + change.reallocations
}

fn main() -> std::process::ExitCode {
    mcp::Server::new("bench", "1.0.0").tools(mcp::tools![log, progress]).run()
}
