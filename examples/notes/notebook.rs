//! The notes as tools, resources and a prompt that share one `self`.

use std::io;

use mcp::{Content, Context, Message, ResourceContents, ResourceInfo};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub fn uri_of(name: &str) -> String {
    format!("notes://note/{}", utf8_percent_encode(name, RESERVED))
}

/// A note has come or gone.
fn announce_other_names(ctx: &Context) {
    ctx.server().resource_updated("notes://index");
    ctx.server().resource_list_changed();
}

/// Sent to the caller of `write_note`, ahead of the result.
#[derive(Serialize, mcp::Notification)]
#[notification(method = "notes/saved")]
struct Saved {
    name: String,
    words: usize,
}

#[derive(Serialize)]
struct Index {
    notes: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Length {
    Sentence,
    Paragraph,
}

pub struct Notebook {
    folder: Folder,
}

impl Notebook {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    fn list_notes(&self, _: &Context) -> io::Result<Vec<ResourceInfo>> {
        let info = |name: String| ResourceInfo::new(uri_of(&name), name);
        Ok(self.folder.names()?.into_iter().map(info).collect())
    }

    fn complete_name(&self, typed: &str) -> io::Result<Vec<String>> {
        Ok(self.folder.names()?.into_iter().filter(|name| name.starts_with(typed)).collect())
    }
}

#[mcp::service]
impl Notebook {
    /// Write a note, replacing any of the same name.
    #[mcp::tool(destructive, idempotent)]
    fn write_note(
        &self,
        /// The note's name, without `.md`.
        #[arg(min_len = 1, max_len = 100)]
        name: &str,
        /// Its text, in Markdown.
        text: &str,
        ctx: &Context,
    ) -> io::Result<Content> {
        let is_new = self.folder.write(name, text)?;
        ctx.notify(&Saved { name: name.to_owned(), words: text.split_whitespace().count() });
        ctx.server().resource_updated(uri_of(name));
        if is_new {
            announce_other_names(ctx);
        }
        Ok(Content::link(ResourceInfo::new(uri_of(name), name)))
    }

    /// Delete a note for good.
    #[mcp::tool(destructive)]
    fn delete_note(
        &self,
        /// The note's name, without `.md`.
        name: &str,
        ctx: &Context,
    ) -> Result<String, String> {
        self.folder.delete(name).map_err(|error| format!("Cannot delete {name}: {error}"))?;
        ctx.server().resource_updated(uri_of(name));
        announce_other_names(ctx);
        Ok(format!("Deleted {name}"))
    }

    /// List the notes that contain a phrase. Case is ignored.
    #[mcp::tool(read_only)]
    fn search_notes(
        &self,
        /// The phrase to find.
        #[arg(min_len = 1)]
        query: &str,
    ) -> io::Result<Vec<String>> {
        self.folder.search(query)
    }

    /// The names of all notes.
    #[mcp::resource("notes://index", mime = "application/json")]
    fn index(&self) -> io::Result<Index> {
        Ok(Index { notes: self.folder.names()? })
    }

    /// One note.
    #[mcp::resource("notes://note/{name}", mime = "text/markdown", list = Self::list_notes)]
    fn note(
        &self,
        #[arg(complete = Self::complete_name)] name: &str,
    ) -> io::Result<Option<String>> {
        self.folder.read(name)
    }

    /// A file under the folder's `attachments` directory.
    #[mcp::resource("notes://attachment/{+path}", ttl = "1m")]
    fn attachment(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        self.folder.attachment(path)
    }

    /// Summarize a note.
    #[mcp::prompt]
    fn summarize(
        &self,
        /// The note's name.
        #[arg(complete = Self::complete_name)]
        name: &str,
        /// How long the summary should be; a paragraph unless given.
        length: Option<Length>,
    ) -> mcp::Result<Vec<Message>> {
        let Some(text) = self.folder.read(name)? else {
            mcp::bail!(mcp::Error::invalid_params(format!("no note is called {name}")));
        };
        let note = ResourceContents::text(uri_of(name), text).with_mime_type("text/markdown");
        let request = match length {
            Some(Length::Sentence) => "Summarize this note in one sentence.",
            Some(Length::Paragraph) | None => "Summarize this note in one paragraph.",
        };
        Ok(vec![Message::user(Content::resource(note)), Message::user(request)])
    }
}
