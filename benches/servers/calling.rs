//! The work of both clients. For each line `CALLS WINDOW` on stdin it makes that many additions, so
//! many at once, and prints the median seconds of one.

use std::sync::Arc;
use std::time::Instant;

/// `add` gives the text of the result for the arguments `a` and 7.
pub async fn obey<F>(add: impl Fn(u64) -> F + Send + Sync + 'static)
where
    F: Future<Output = String> + Send,
{
    let add = Arc::new(add);
    let next_line = || tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
    while let Ok(Some(Ok(line))) = next_line().await {
        let numbers: Vec<u64> =
            line.split(' ').map(|word| word.parse().expect("a number")).collect();
        let (calls, window, mut callers) = (numbers[0], numbers[1], tokio::task::JoinSet::new());
        for add in std::iter::repeat_n(add.clone(), window as usize) {
            callers.spawn(async move {
                let mut times = Vec::new();
                for a in 0..calls.div_ceil(window) {
                    let start = Instant::now();
                    let sum = add(a).await;
                    times.push(start.elapsed());
                    assert_eq!(sum.parse(), Ok(a + 7));
                }
                times
            });
        }
        let mut times = callers.join_all().await.concat();
        times.sort_unstable();
        println!("{}", times[times.len() / 2].as_secs_f64());
    }
}
