//! The `tracker` example.

use crate::process::{path_of, program, run};

#[tokio::test]
async fn each_call_gets_its_own_outcome() {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in [("twins/a", "same"), ("twins/b", "same"), ("single/a", "alone")] {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let mut tracker = program("tracker", &[path_of("documents"), "twins", "absent", "single"]);
    let ran = run(tracker.current_dir(&folder)).await;
    let mut lines: Vec<_> = ran.stdout.lines().collect();
    lines.sort_unstable();
    assert!(lines[0].starts_with("absent: the tool failed"), "{ran:?}");
    assert_eq!(lines[1..], ["single: 0 groups of duplicates", "twins: 1 groups of duplicates"]);
    assert_eq!(ran.code, Some(1));
}
