//! A person's settings file, which is changed in one entry, at one stroke, or not at all.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::editor::{Edit, Editor};
use super::{json_editor, toml_editor};
use crate::host_files::document;
use crate::transport::give_owner_of;

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;

pub(super) struct Settings {
    pub path: PathBuf,
    pub tree: Value,
    /// `None` if there is no file.
    bytes: Option<Vec<u8>>,
    text: String,
}

impl Settings {
    pub fn empty(path: PathBuf) -> Self {
        Self { path, tree: Value::Null, bytes: None, text: String::new() }
    }

    pub fn read(path: PathBuf) -> Result<Self> {
        if !path.try_exists()? {
            return Ok(Self::empty(path));
        }
        let (text, bytes) = (document::read_text(&path)?, fs::read(&path)?);
        ensure!(
            bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes) == text.as_bytes(),
            "it is not UTF-8 text; save it as that"
        );
        if !document::is_toml(&path) {
            json_editor::parse(&text)?;
        }
        Ok(Self { tree: document::parse(&path, &text)?, path, bytes: Some(bytes), text })
    }

    pub fn exists(&self) -> bool {
        self.bytes.is_some()
    }

    /// The text after these edits, which must all be within the entry at their paths' first two steps.
    pub fn edited(&self, edits: &[Edit]) -> Result<String> {
        let editor: Editor =
            if document::is_toml(&self.path) { toml_editor::edit } else { json_editor::edit };
        let text = edits.iter().try_fold(self.text.clone(), |text, edit| editor(&text, edit))?;
        // A member that is written twice, for one, could make the host read something else than was edited.
        let (mut expected, mut found) = (self.tree.clone(), document::parse(&self.path, &text)?);
        for Edit { path, value } in edits {
            *member(&mut expected, path) = value.clone();
            member(&mut found, path);
        }
        ensure!(expected == found, "it cannot be changed safely; is a member written twice?");
        Ok(text)
    }

    /// Writes through a link, and keeps the file's owner, its mode and its byte order mark. A new file is its owner's alone.
    pub fn write(&self, text: &str) -> Result<()> {
        let target = followed(&self.path);
        let folder = target.parent().context("it is no file")?;
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        if let Some(bytes) = &self.bytes {
            let original = fs::metadata(&target)?;
            ensure!(!original.permissions().readonly(), "it is read-only");
            give_owner_of(&original, draft.as_file()).context("its owner cannot be kept")?;
            draft.as_file().set_permissions(original.permissions())?;
            draft.write_all(&bytes[..bytes.len() - self.text.len()])?;
        }
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        ensure!(
            fs::read(&target).ok() == self.bytes,
            "another program has just changed it; try again"
        );
        draft.persist(target).map_err(|failure| failure.error)?;
        Ok(())
    }
}

/// Makes the member, as `null`, if it is not there.
fn member<'a>(tree: &'a mut Value, path: &[String]) -> &'a mut Value {
    path.iter().fold(tree, |table, key| {
        if !table.is_object() {
            *table = json!({});
        }
        &mut table[key]
    })
}

/// Unlike `canonicalize`, it also follows a link to a file that is yet to be made.
fn followed(path: &Path) -> PathBuf {
    let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    std::iter::successors(Some(path.to_owned()), target).take(MOST_LINKS).last().unwrap_or_default()
}
