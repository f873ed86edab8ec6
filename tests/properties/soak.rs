//! A short run of the `soak` example.

use std::process::{Command, Output};

fn soak(options: &[&str]) -> (Output, String) {
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--example=soak", "--", "10000"])
        .args(options)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    (output, text)
}

#[test]
fn memory_is_flat_over_mixed_calls_with_cancellations() {
    let (output, text) = soak(&[]);
    assert!(output.status.success() && text.contains("Memory is flat"), "{text}");
}

#[test]
fn soak_notices_a_leak() {
    let (output, text) = soak(&["--leak"]);
    assert!(!output.status.success() && text.contains("memory grew"), "{text}");
}
