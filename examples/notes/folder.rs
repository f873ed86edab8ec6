//! The notes on disk: `NAME.md`, and any files under `attachments/`.
//!
//! Every path is opened through `cap_std`, which refuses to leave the folder, also by way of a
//! symbolic link.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Dir;
use unicode_normalization::UnicodeNormalization;

/// A note or an attachment is held in memory whole.
const MAX_FILE_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Folder(Arc<Dir>);

impl Folder {
    /// Opens the folder, making it if need be.
    pub fn open(path: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(path)?;
        Ok(Self(Arc::new(Dir::open_ambient_dir(path, cap_std::ambient_authority())?)))
    }

    /// The names of all notes, in order.
    pub fn names(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in self.0.entries()? {
            let file = entry?.file_name();
            if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".md"))
                && file_of(name).is_ok()
                && self.0.is_file(&file)
            {
                names.push(name.to_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    /// The text of a note, if there is one of that name.
    pub fn read(&self, name: &str) -> io::Result<Option<String>> {
        let Some(bytes) = read_file(&self.0, &file_of(name)?)? else { return Ok(None) };
        // An editor may have added a byte order mark, or saved the note as UTF-16.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed || text.contains('\0') {
            return Err(io::Error::other(format!("{name}.md is not UTF-8 text; save it as UTF-8")));
        }
        Ok(Some(text.into_owned()))
    }

    pub fn attachment(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        read_file(&self.0, &format!("attachments/{path}"))
    }

    /// Writes a note in one step, so that no reader sees half of it. Says whether it is new.
    pub fn write(&self, name: &str, text: &str) -> io::Result<bool> {
        let file = file_of(name)?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large(&file));
        }
        let is_new = !self.0.exists(&file);
        let mut draft = cap_tempfile::TempFile::new(&self.0)?;
        draft.write_all(text.as_bytes())?;
        draft.replace(&file)?;
        tracing::info!("Wrote {file}");
        Ok(is_new)
    }

    pub fn delete(&self, name: &str) -> io::Result<()> {
        let file = file_of(name)?;
        self.0.remove_file(&file)?;
        tracing::info!("Deleted {file}");
        Ok(())
    }

    /// The names of the notes that contain a phrase, in any case.
    pub fn search(&self, phrase: &str) -> io::Result<Vec<String>> {
        let phrase = fold(phrase);
        let mut names = self.names()?;
        names.retain(|name| match self.read(name) {
            Ok(text) => text.is_some_and(|text| fold(&text).contains(&phrase)),
            Err(error) => {
                tracing::warn!("Did not search {name}: {error}");
                false
            }
        });
        Ok(names)
    }
}

fn file_of(name: &str) -> io::Result<String> {
    if name.is_empty() || name.starts_with('.') || name.contains(['/', '\\']) {
        let rule = "a note's name must not be empty, start with a dot or contain a slash";
        return Err(io::Error::new(ErrorKind::InvalidInput, rule));
    }
    Ok(format!("{name}.md"))
}

fn read_file(dir: &Dir, path: &str) -> io::Result<Option<Vec<u8>>> {
    match dir.metadata(path) {
        Ok(metadata) if metadata.is_file() => {}
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => return Ok(None),
    }
    let mut bytes = Vec::new();
    let mut file = dir.open(path)?.take(MAX_FILE_BYTES + 1);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 { Err(too_large(path)) } else { Ok(Some(bytes)) }
}

fn too_large(file: &str) -> io::Error {
    io::Error::other(format!("{file} is over {} MiB", MAX_FILE_BYTES >> 20))
}

/// The form in which texts are compared. An accent can be stored in two ways, a space in several.
fn fold(text: &str) -> String {
    text.nfkc().flat_map(char::to_lowercase).collect()
}
