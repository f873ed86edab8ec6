//! Serves the scripts of a seed on stdio, and fails if it ends with a shield unfinished.

mod script;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use script::{CALLS, Record, Script, TICK_OF_PROGRAM};

fn main() -> ExitCode {
    let seed = std::env::args().nth(1).and_then(|seed| seed.parse().ok()).expect("give a seed");
    let (mut rng, tick) = (fastrand::Rng::with_seed(seed), Duration::from_millis(TICK_OF_PROGRAM));
    let records: [Arc<Record>; CALLS] = Default::default();
    let tools = (records.iter().enumerate())
        .map(|(number, record)| Script::any(&mut rng, tick).tool(&format!("call{number}"), record));
    let code = (mcp::Server::new("scripted", "1.0.0").tools(tools))
        .progress_interval(tick * 2)
        .job_window(tick * 2)
        .drain_period(tick * 2)
        .run();
    let is_cut_short = records.iter().any(|record| record.unfinished_shields.load(SeqCst) > 0);
    if is_cut_short { ExitCode::FAILURE } else { code }
}
