//! `install` and `uninstall`, in a temporary home.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::{Ran, path_of, run};

/// A home, with the fixture under a name that a shell or a format would trip on.
struct Home {
    folder: TempDir,
    program: PathBuf,
}

impl Home {
    fn new() -> Self {
        Self::with_program(r#"my "tide's" \ server"#)
    }

    fn with_program(name: &str) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let program = folder.path().join(name);
        fs::hard_link(path_of("cli-fixture"), &program).unwrap();
        Self { folder, program }
    }

    async fn run(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().env("HOME", self.folder.path()).env("FIXTURE", "slow");
        run(command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped())).await
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let file = self.folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, bytes).unwrap();
        file
    }
}

fn read(file: &Path) -> String {
    fs::read_to_string(file).unwrap()
}

const APPLICATIONS: &str =
    if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };

#[tokio::test]
async fn each_host_gets_an_entry_that_starts_the_server_and_twice_is_as_once() {
    let home = Home::new();
    for (host, file, timeout) in [
        ("claude-desktop", &*format!("{APPLICATIONS}/Claude/claude_desktop_config.json"), None),
        ("claude-code", ".claude.json", Some(r#""timeout": 300000"#)),
        ("cursor", ".cursor/mcp.json", None),
        ("vscode", &format!("{APPLICATIONS}/Code/User/mcp.json"), None),
        ("codex", ".codex/config.toml", Some("tool_timeout_sec = 300")),
        ("gemini", ".gemini/settings.json", Some(r#""timeout": 300000"#)),
        ("opencode", ".config/opencode/opencode.json", Some(r#""timeout": 300000"#)),
    ] {
        let (file, secret) = (home.folder.path().join(file), "a=\"hunter2'\n\\");
        let install =
            ["install", host, "--env", &format!("KEY={secret}"), "--", "two words", "--flag"];
        let printed = home.run(&[&install[..2], &["--print"], &install[2..]].concat()).await;
        assert!(printed.success().contains("hunter2") && !file.exists());
        let ran = home.run(&install).await;
        assert!(!ran.success().contains("hunter2") && ran.stderr.is_empty(), "{ran:?}");

        let config = mcp::Config::read(&file).unwrap();
        let command = config.server("fixture").unwrap().command().unwrap();
        assert_eq!(command.get_program(), home.program);
        assert_eq!(command.get_args().collect::<Vec<_>>(), ["two words", "--flag"]);
        let value = |name: &str| {
            command.get_envs().find(|(own, _)| *own == name).and_then(|(_, value)| value?.to_str())
        };
        assert_eq!(
            (value("KEY"), value("MCP_JOB_WINDOW")),
            (Some(secret), timeout.and(Some("4m")))
        );
        let once = read(&file);
        assert!(once.contains(timeout.unwrap_or_default()), "{once}");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

        assert!(home.run(&install).await.success().contains("already"));
        assert_eq!(read(&file), once);
        assert!(home.run(&["uninstall", host]).await.success().starts_with("Removed"));
        assert!(!read(&file).contains("fixture"));
        assert!(home.run(&["uninstall", host]).await.success().starts_with("There is no"));
    }
}

#[tokio::test]
async fn nothing_else_changes_in_a_file_and_uninstalling_restores_it() {
    let json = "// Mine.\n{\n\t\"z\": 1.50, /* why */\n\t\"mcpServers\": {\n\t\t// The first.\n\t\t\"other\": {\"command\": \"\\u00e9\"},\n\t},\n\t\"a\": []\n}\n";
    let toml = "# Mine.\nt.a = 1\nz = 0x10 # why\nt.b = 2\n\n[mcp_servers.other]\ncommand = 'x'\n\n[a]\n# b = 1\n";
    let home = Home::new();
    for (host, name, text) in
        [("cursor", ".cursor/mcp.json", json), ("codex", ".codex/config.toml", toml)]
    {
        for text in [text.into(), text.replace('\n', "\r\n"), format!("\u{feff}{text}")] {
            let (real, link) = (home.write("dotfiles/real", &text), home.write(name, ""));
            fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
            fs::remove_file(&link).unwrap();
            symlink("../dotfiles/real", &link).unwrap();
            home.run(&["install", host]).await.success();

            let changed = read(&real);
            let mut lines = changed.split_inclusive('\n');
            assert!(
                text.split_inclusive('\n').all(|line| lines.any(|kept| kept == line)),
                "{changed}"
            );
            assert!(changed.contains("fixture") && link.is_symlink());
            assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
            home.run(&["uninstall", host]).await.success();
            assert_eq!(read(&real), text);
            fs::remove_file(&link).unwrap();
        }
    }
}

#[tokio::test]
async fn files_of_every_shape_are_taken() {
    let home = Home::new();
    let (cursor, codex) = (("cursor", ".cursor/mcp.json"), ("codex", ".codex/config.toml"));
    for ((host, name), text) in [
        (cursor, ""),
        (cursor, "// Nothing yet."),
        (cursor, r#"{"mcpServers":null}"#),
        (codex, "model = 'x'"),
        (codex, "mcp_servers = { other = { command = 'x' } }\n"),
        (codex, "mcp_servers.fixture.command = 'x'\n"),
        (codex, "[mcp_servers]\nfixture = { command = 'x' }\n"),
        (codex, "[mcp_servers.fixture]\ncommand = 'x'\n[mcp_servers.fixture.env]\nA = 'old'\n"),
        (("opencode", ".config/opencode/opencode.jsonc"), "{}"),
    ] {
        let file = home.write(name, text);
        let ran = home.run(&["install", host, "--force"]).await;
        assert_eq!(ran.code, Some(0), "{text}: {ran:?}");
        assert_eq!(
            mcp::Config::read(&file)
                .unwrap()
                .server("fixture")
                .unwrap()
                .command()
                .unwrap()
                .get_program(),
            home.program
        );
        home.run(&["uninstall", host]).await.success();
        assert!(!read(&file).contains("fixture"), "{}", read(&file));
    }
}

#[tokio::test]
async fn what_cannot_be_changed_safely_is_left_alone() {
    let home = Home::new();
    let (cursor, codex) = (("cursor", ".cursor/mcp.json"), ("codex", ".codex/config.toml"));
    for ((host, name), bytes, cause) in [
        (cursor, &b"{\n\"a\": 1\n\"b\": 2}"[..], "on line"),
        (codex, b"a = 1\nb = \n", "on line 2"),
        (cursor, b"[]", "no JSON object"),
        (cursor, br#"{"mcpServers": []}"#, "`mcpServers` is no object"),
        (cursor, br#"{"mcpServers": {}, "mcpServers": {}}"#, "twice"),
        (cursor, b"\xff\xfe{\0}\0", "UTF-8"),
        (cursor, br#"{"mcpServers": {"fixture": {"command": "other"}}}"#, "--force"),
    ] {
        let file = home.write(name, bytes);
        let ran = home.run(&["install", host]).await;
        ran.assert_failed(1, cause);
        ran.assert_failed(1, name);
        assert_eq!(fs::read(file).unwrap(), bytes);
    }
    home.run(&["uninstall", "cursor"]).await.assert_failed(1, "another program; pass --force");
    home.write(cursor.1, br#"{"mcpServers": {"fixture": {"command": "/bin/sh"}}}"#);
    home.run(&["uninstall", "cursor"]).await.assert_failed(1, r#"another program, "/bin/sh";"#);
    for (value, cause) in [("hunter2", "KEY=VALUE"), ("KEY=a$hunter2", "${NAME}")] {
        let ran = home.run(&["install", "gemini", "--env", value]).await;
        ran.assert_failed(1, cause);
        assert!(!ran.stderr.contains("hunter2"));
    }
    Home::with_program("${HOME}")
        .run(&["install", "cursor"])
        .await
        .assert_failed(1, "move the executable");
}

#[tokio::test]
async fn the_window_and_the_timeout_suit_each_other_and_a_persons_own_settings_stay() {
    let home = Home::new();
    let entry = json!({"command": home.program, "args": ["own"], "trust": true, "timeout": 100_000, "env": {"A": "b"}});
    let file =
        home.write(".gemini/settings.json", json!({"mcpServers": {"fixture": entry}}).to_string());
    for (options, window, timeout) in [
        (&[][..], "1m 20s", 100_000),
        (&["--env", "MCP_JOB_WINDOW=10s"], "10s", 100_000),
        (&["--env", "MCP_JOB_WINDOW=8m"], "8m", 600_000),
    ] {
        home.run(&[&["install", "gemini"], options].concat()).await.success();
        let settings: Value = serde_json::from_str(&read(&file)).unwrap();
        let expected = json!({"command": home.program, "args": ["own"], "trust": true, "timeout": timeout, "env": {"A": "b", "MCP_JOB_WINDOW": window}});
        assert_eq!(settings["mcpServers"]["fixture"], expected);
    }
}

#[tokio::test]
async fn comments_between_the_tables_of_an_entry_and_mixed_line_endings_stay() {
    let (home, other) = (Home::new(), "a = \'\'\'\nb\n\'\'\'\r\n");
    let entry = "[mcp_servers.fixture]\ncommand = 'x'\n# [mcp_servers.old]\n[mcp_servers.fixture.env]\nA = 'b'\n";
    let file = home.write(".codex/config.toml", format!("{other}{entry}"));
    home.run(&["uninstall", "codex", "--force"]).await.success();
    assert_eq!(read(&file), format!("{other}# [mcp_servers.old]\n"));
}
