//! One replica of an archive of documents. Any number of them can stand behind a load balancer, if
//! they share a directory, a Redis and a key. `docs/deployment.md` has the rest of the set-up.
//!
//! ```sh
//! export REDIS_URL=redis://127.0.0.1:6379 STATE_KEY=$(head -c 32 /dev/urandom | base64)
//! cargo run --example replica -- ./archive 127.0.0.1:8001
//! ```
//!
//! `PUBLIC_HOST` names the balancer if it is not on loopback. `TASK_LEASE_SECONDS` sets how soon
//! the tasks of a dead replica are reported as failed.

use std::env;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use base64::prelude::{BASE64_STANDARD, Engine};
use mcp::{Answer, Context, Server};
use tokio::fs::{self, File};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

struct Archive {
    documents: PathBuf,
    bundles: PathBuf,
    /// Says which replica began which bundle.
    journal: PathBuf,
    replica: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Confirm {
    /// Whether to replace what is there.
    replace: bool,
}

#[mcp::service]
impl Archive {
    /// Store a document. Asks before it replaces one.
    #[mcp::tool]
    async fn store(
        &self,
        /// The document's name.
        #[arg(pattern = "^[a-z0-9-]+$", max_len = 64)]
        name: &str,
        /// Its whole text.
        text: &str,
        ctx: Context,
    ) -> mcp::Result<String> {
        let path = self.documents.join(name);
        let exists = fs::try_exists(&path).await?;
        if exists && !may_replace(name, &ctx).await? {
            return Ok(format!("Kept {name}"));
        }
        fs::write(path, text).await?;
        if exists {
            ctx.server().resource_updated(uri_of(name));
        } else {
            ctx.server().resource_list_changed();
        }
        Ok(format!("Stored {name}"))
    }

    /// Join all documents into one file. Asks before it replaces one.
    #[mcp::tool(task)]
    async fn bundle(
        &self,
        /// The bundle's name.
        #[arg(pattern = "^[a-z0-9-]+$", max_len = 64)]
        name: &str,
        /// Most documents to read in a second, to spare the shared disk.
        #[arg(default = 100, min = 1, max = 1000)]
        rate: u32,
        ctx: Context,
    ) -> mcp::Result<String> {
        let path = self.bundles.join(name);
        let mut journal = File::options().create(true).append(true).open(&self.journal).await?;
        journal.write_all(format!("{name} {}\n", self.replica).as_bytes()).await?;
        journal.flush().await?;
        if fs::try_exists(&path).await? && !may_replace(name, &ctx).await? {
            return Ok(format!("Kept {name}"));
        }
        let (names, mut bundle) = (self.names().await?, File::create(path).await?);
        let mut pace = tokio::time::interval(Duration::from_secs(1) / rate);
        for (done, document) in names.iter().enumerate() {
            pace.tick().await;
            bundle.write_all(&fs::read(self.documents.join(document)).await?).await?;
            bundle.flush().await?;
            ctx.report_progress_with(done + 1, names.len(), format!("Added {document}")).await;
        }
        Ok(format!("Bundled {} documents as {name}", names.len()))
    }

    /// One document.
    #[mcp::resource("archive://documents/{name}", mime = "text/plain", list = Self::uris)]
    async fn document(&self, name: &str) -> mcp::Result<Option<String>> {
        match fs::read_to_string(self.documents.join(name)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            text => Ok(Some(text?)),
        }
    }

    async fn uris(&self, _: &Context) -> mcp::Result<Vec<String>> {
        Ok(self.names().await?.iter().map(|name| uri_of(name)).collect())
    }

    async fn names(&self) -> mcp::Result<Vec<String>> {
        let (mut entries, mut names) = (fs::read_dir(&self.documents).await?, Vec::new());
        while let Some(entry) = entries.next_entry().await? {
            names.extend(entry.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }
}

fn uri_of(name: &str) -> String {
    format!("archive://documents/{name}")
}

async fn may_replace(name: &str, ctx: &Context) -> mcp::Result<bool> {
    let answer = ctx.elicit::<Confirm>("replace", format!("Replace {name}?")).await?;
    Ok(matches!(answer, Answer::Accepted(Confirm { replace: true })))
}

fn state_key() -> Option<[u8; 32]> {
    BASE64_STANDARD.decode(env::var("STATE_KEY").ok()?).ok()?.try_into().ok()
}

#[tokio::main]
async fn main() -> mcp::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let [directory, address] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        mcp::bail!("usage: replica DIRECTORY ADDRESS");
    };
    let (directory, listener) = (PathBuf::from(directory), TcpListener::bind(address).await?);
    let archive = Archive {
        documents: directory.join("documents"),
        bundles: directory.join("bundles"),
        journal: directory.join("journal"),
        replica: listener.local_addr()?.to_string(),
    };
    fs::create_dir_all(&archive.documents).await?;
    fs::create_dir_all(&archive.bundles).await?;

    let mut server = Server::new("archive", "1.0.0")
        .service(archive)
        .redis(env::var("REDIS_URL").context("set REDIS_URL")?)
        .state_keys([state_key().context("set STATE_KEY to 32 random bytes, in base64")?])
        .without_sessions();
    if let Ok(host) = env::var("PUBLIC_HOST") {
        server = server.allow_host(host);
    }
    if let Ok(seconds) = env::var("TASK_LEASE_SECONDS") {
        let seconds = seconds.parse().context("TASK_LEASE_SECONDS must be a whole number")?;
        server = server.task_lease(Duration::from_secs(seconds));
    }
    println!("Listening on http://{}/mcp", listener.local_addr()?);
    Ok(server.serve_http_on(listener).await?)
}
