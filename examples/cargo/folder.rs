//! Keeps Cargo inside one folder.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use mcp::Context;

pub struct Folder(PathBuf);

/// A project that lies inside the folder, as does its workspace.
pub struct Project {
    directory: PathBuf,
    target: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        path.read_dir()?;
        path.canonicalize().map(Self)
    }

    /// Where a path leads once links and `..` are followed, if that exists and is inside.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.0.join(path).canonicalize().ok().filter(|real| real.starts_with(&self.0))
    }

    pub async fn project(&self, path: &str, ctx: &Context) -> mcp::Result<Project> {
        // One answer for both, so that nobody learns what exists outside.
        let has_manifest =
            |directory: &PathBuf| self.resolve(&directory.join("Cargo.toml")).is_some();
        let Some(directory) = self.resolve(path.as_ref()).filter(has_manifest) else {
            mcp::bail!("There is no Cargo project at {path:?} inside the server's folder.");
        };

        // Cargo looks upwards for a workspace, and writes its lock file and its output there.
        let mut locate = cargo_in(&directory);
        locate.args(["locate-project", "--workspace", "--message-format=plain"]);
        let found = ctx.run(locate).await?;
        if !found.status.success() {
            mcp::bail!("Cargo cannot read it.\n{}", String::from_utf8_lossy(&found.stderr));
        }
        let manifest = PathBuf::from(String::from_utf8(found.stdout)?.trim_end());
        let [lock, target] = ["Cargo.lock", "target"].map(|name| manifest.with_file_name(name));
        for used in [&manifest, &lock, &target] {
            if used.symlink_metadata().is_ok() && self.resolve(used).is_none() {
                mcp::bail!("The workspace of {path:?} reaches outside the server's folder.");
            }
        }
        Ok(Project { directory, target })
    }
}

impl Project {
    /// A subcommand that draws its bar though it has no terminal, and gives a line per warning.
    pub fn cargo(&self, subcommand: &str) -> Command {
        let mut cargo = cargo_in(&self.directory);
        cargo.args([subcommand, "--message-format=short", "--target-dir"]).arg(&self.target);
        cargo.env("CARGO_TERM_PROGRESS_WHEN", "always").env("CARGO_TERM_PROGRESS_WIDTH", "100");
        cargo
    }
}

fn cargo_in(directory: &Path) -> Command {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(directory).env("CARGO_TERM_COLOR", "never");
    cargo
}
