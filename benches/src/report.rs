//! Rounds, medians, and the rows of a Markdown table.

use anyhow::Result;

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Measures each subject once in every round, and returns the medians of each one's figures.
///
/// A different subject goes first each time, so that a drift in the machine's speed favours none.
pub fn alternate<T, const SUBJECTS: usize, const FIGURES: usize>(
    rounds: usize,
    subjects: [T; SUBJECTS],
    mut measure: impl FnMut(&T) -> Result<[f64; FIGURES]>,
) -> Result<[[f64; FIGURES]; SUBJECTS]> {
    let mut samples = [const { Vec::new() }; SUBJECTS];
    for round in 0..rounds {
        for subject in (0..SUBJECTS).map(|turn| (round + turn) % SUBJECTS) {
            samples[subject].push(measure(&subjects[subject])?);
        }
    }
    Ok(samples.map(|rounds| {
        std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure]).collect()))
    }))
}

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let (scaled, unit) = match self {
            Self::Count => return value.to_string(),
            Self::Seconds if value == 0.0 => return "0".into(),
            Self::Seconds if value < 1e-6 => (value * 1e9, "ns"),
            Self::Seconds if value < 1e-3 => (value * 1e6, "µs"),
            Self::Seconds if value < 1.0 => (value * 1e3, "ms"),
            Self::Seconds => (value, "s"),
            Self::Bytes => (value / f64::from(1 << 20), "MiB"),
        };
        format!("{} {unit}", three_digits(scaled))
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$}")
}

pub fn heading(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// Prints two figures, and the second divided by the first.
pub fn pair(label: &str, unit: Unit, first: f64, second: f64) {
    let ratio = if first > 0.0 { three_digits(second / first) + "×" } else { String::new() };
    println!("| {label} | {} | {} | {ratio} |", unit.show(first), unit.show(second));
}
