use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::support::{LEGACY, MODERN, assert_mentions};
use crate::{folder_with, start};

const PACKAGE: &str = "[package]\nname = 'demo'\nedition = '2021'\n";
const PATIENCE: Duration = Duration::from_secs(90);

fn project(library: &str) -> TempDir {
    let manifest = format!("{PACKAGE}[workspace]\n");
    folder_with(&[("Cargo.toml", manifest.as_bytes()), ("src/lib.rs", library.as_bytes())])
}

#[tokio::test]
async fn a_build_has_a_bar_and_warnings_and_a_broken_one_its_errors() {
    let folder = project("fn idle() {}");
    // Cargo draws no bar in its first half second.
    let script = "fn main() { std::thread::sleep(std::time::Duration::from_millis(1500)) }";
    std::fs::write(folder.path().join("build.rs"), script).unwrap();
    let (mut peer, _child) = start("cargo", &[folder.path()], LEGACY).await;

    let built = peer.call("build", json!({})).await;
    let structure = &built.result()["structuredContent"];
    assert_eq!(structure["warnings"], 1);
    assert_mentions(&structure["_warnings"].to_string(), &["unused"]);
    let (steps, logs) = (built.steps(), built.log_lines());
    assert!(steps.iter().any(|step| 0.0 < *step && *step < 100.0), "{steps:?} {logs:?}");
    assert_eq!(steps.last(), Some(&100.0));
    let about_idle: Vec<_> = logs.iter().filter(|log| log.contains("`idle`")).collect();
    assert_eq!(about_idle, ["warning: src/lib.rs:1:4: warning: function `idle` is never used"]);
    assert!(!logs.iter().any(|log| log.contains("Building [")), "{logs:?}");

    std::fs::write(folder.path().join("src/lib.rs"), "pub fn one() -> u8 { missing }").unwrap();
    let failure = peer.call("build", json!({})).await.failure();
    assert_mentions(&failure, &["The build failed", "src/lib.rs:1:22: error", "`missing`"]);
}

#[tokio::test]
async fn tests_are_counted_and_a_failing_one_is_quoted() {
    let folder = project(
        "#[test] fn good_one() {} #[test] fn good_two() {} #[test] #[ignore] fn good_slow() {}
         #[test] fn bad() { panic!(\"the sum is off\") }",
    );
    let (mut peer, _child) = start("cargo", &[folder.path()], MODERN).await;
    let tested = peer.call("test", json!({"filter": "good"})).await;
    assert_eq!(tested.json(), json!({"passed": 2, "ignored": 1, "warnings": 0}));
    let testing: Vec<_> = tested.steps().into_iter().filter(|step| *step >= 50.0).collect();
    assert_eq!(testing.into_iter().map(f64::round).collect::<Vec<_>>(), [50.0, 67.0, 83.0, 100.0]);
    let failure = peer.call("test", json!({})).await.failure();
    assert_mentions(&failure, &["test bad ... FAILED", "the sum is off"]);
}

#[cfg(unix)]
#[tokio::test]
async fn no_argument_leaves_the_folder_or_passes_as_a_flag() {
    let (alone, member) = (format!("{PACKAGE}[workspace]\n"), PACKAGE.as_bytes());
    let home = folder_with(&[
        ("Cargo.toml", b"[workspace]\nmembers = ['open/member']\n"),
        ("private/Cargo.toml", alone.as_bytes()),
        ("private/src/lib.rs", b""),
        ("open/member/Cargo.toml", member),
        ("open/member/src/lib.rs", b""),
        ("open/leaky/Cargo.toml", alone.as_bytes()),
        ("open/leaky/src/lib.rs", b""),
        ("open/borrowed/src/lib.rs", b""),
    ]);
    let (private, open) = (home.path().join("private"), home.path().join("open"));
    let link = |to, from| std::os::unix::fs::symlink(private.join(to), open.join(from)).unwrap();
    link(".", "link");
    link(".", "leaky/target");
    link("Cargo.toml", "borrowed/Cargo.toml");
    let (mut peer, _child) = start("cargo", &[&open], MODERN).await;

    let absolute = private.to_str().unwrap();
    for path in ["../private", absolute, "link", "link/..", "borrowed", ".", "--help", "; ls", "\0"]
    {
        let failure = peer.call("build", json!({"project": path})).await.failure();
        assert_mentions(&failure, &["There is no Cargo project"]);
    }
    for path in ["member", "leaky"] {
        let failure = peer.call("build", json!({"project": path})).await.failure();
        assert_mentions(&failure, &["reaches outside"]);
    }
    for filter in ["--logfile=x", "a --logfile x", "a\n--list", "$(ls)"] {
        let failure = peer.call("test", json!({"filter": filter})).await.failure();
        assert_mentions(&failure, &["filter"]);
    }
    assert_eq!(private.read_dir().unwrap().count(), 2);
    assert_eq!(home.path().read_dir().unwrap().count(), 3);
}

/// A project whose compiler connects to `listener`, and stays for as long as the connection does.
fn endless_project(listener: &TcpListener) -> TempDir {
    let manifest = format!("{PACKAGE}[dependencies]\nstall.path = 'stall'\n[workspace]\n");
    let stall = format!(
        "#[proc_macro] pub fn stall(input: proc_macro::TokenStream) -> proc_macro::TokenStream {{
            let _ = std::io::read_to_string(std::net::TcpStream::connect(\"{}\").unwrap());
            input
        }}",
        listener.local_addr().unwrap()
    );
    folder_with(&[
        ("Cargo.toml", manifest.as_bytes()),
        ("src/lib.rs", b"stall::stall!();"),
        (
            "stall/Cargo.toml",
            b"[package]\nname = 'stall'\nedition = '2021'\n[lib]\nproc-macro = true",
        ),
        ("stall/src/lib.rs", stall.as_bytes()),
    ])
}

async fn compiler_of(listener: &TcpListener) -> TcpStream {
    timeout(PATIENCE, listener.accept()).await.expect("no compiler runs").unwrap().0
}

async fn assert_ends(mut compiler: TcpStream) {
    let read = timeout(PATIENCE, compiler.read(&mut [0])).await.expect("the compiler still runs");
    assert_eq!(read.unwrap(), 0);
}

#[cfg(unix)]
#[tokio::test]
async fn no_compiler_outlives_a_cancellation_or_a_server_that_is_killed() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let folder = endless_project(&listener);
    let (mut peer, mut server) = start("cargo", &[folder.path()], LEGACY).await;

    let id = peer.start_call("build", json!({})).await;
    let compiler = compiler_of(&listener).await;
    peer.cancel(&id).await;
    assert_ends(compiler).await;

    peer.start_call("build", json!({})).await;
    let compiler = compiler_of(&listener).await;
    server.kill().await.unwrap();
    assert_ends(compiler).await;
}
