//! Edits TOML.

use anyhow::{Context, Result};
use serde::Serialize;
use toml_edit::ser::ValueSerializer;
use toml_edit::{Document, DocumentMut, InlineTable, Item, Key, TableLike};

use super::editor::Edit;

pub(super) fn edit(text: &str, Edit { path, value }: &Edit) -> Result<String> {
    let edited = match (&path[..], value.is_null()) {
        ([table, name], true) => remove_entry(text, table, name)?,
        ([table, name, .., _], false) => set(&with_entry(text, table, name)?, path, value)?,
        _ => unreachable!("an entry is removed whole, and set member by member"),
    };
    // The library writes every line's end as LF.
    Ok(if text.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    })
}

/// A new entry goes at the very end, so that every comment stays in the table where it is.
fn with_entry(text: &str, table: &str, name: &str) -> Result<String> {
    let document = Document::parse(text)?;
    if document.get(table).is_some_and(|servers| !servers.is_table() || servers.get(name).is_some())
    {
        return Ok(text.into());
    }
    let gap = if text.is_empty() {
        ""
    } else if text.ends_with('\n') {
        "\n"
    } else {
        "\n\n"
    };
    Ok(format!("{text}{gap}[{table}.{}]\n", Key::new(name)))
}

fn set(text: &str, path: &[String], value: &serde_json::Value) -> Result<String> {
    let (mut document, (name, tables)) =
        (text.parse::<DocumentMut>()?, path.split_last().context("no member is named")?);
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in tables {
        let inner = table.entry(key).or_insert(InlineTable::new().into());
        table = inner.as_table_like_mut().with_context(|| format!("its `{key}` is no table"))?;
    }
    let mut value = match value.as_i64() {
        Some(number) => number.into(),
        None => value.serialize(ValueSerializer::new())?,
    };
    let member = table.entry(name).or_insert(Item::None);
    if let Some(old) = member.as_value() {
        *value.decor_mut() = old.decor().clone();
    }
    *member = value.into();
    Ok(document.to_string())
}

/// The library would drop the comments above the entry's header too, which may be another table's.
fn remove_entry(text: &str, table: &str, name: &str) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    let servers = document[table].as_table_like_mut().context("it has no servers")?;
    match servers.get_mut(name).and_then(Item::as_table_mut) {
        Some(entry) if !entry.is_dotted() && !entry.is_implicit() => entry.clear(),
        _ => drop(servers.remove(name)),
    }
    let emptied = document.to_string();
    let Some(header) =
        Document::parse(&*emptied)?.get(table).and_then(|servers| servers.get(name)?.span())
    else {
        return Ok(emptied);
    };
    let before = emptied[..header.start].trim_end_matches([' ', '\t']);
    let before = before.strip_suffix('\n').filter(|rest| rest.ends_with('\n')).unwrap_or(before);
    Ok(before.to_owned() + emptied[header.end..].split_once('\n').map_or("", |(_, after)| after))
}
