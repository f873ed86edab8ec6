//! Edits TOML. The library tidies what it writes, so it is given only the entry's own sections.

use std::ops::Range;

use anyhow::{Context, Result};
use serde::Serialize;
use toml_edit::ser::ValueSerializer;
use toml_edit::{Document, DocumentMut, InlineTable, Item, Key, Table, TableLike};

use super::editor::Edit;

/// The path in a header, and the text from there to the next.
type Section = (Vec<String>, Range<usize>);

pub(super) fn edit(text: &str, Edit { path, value }: &Edit) -> Result<String> {
    let (table, name) = (&path[0], &path[1]);
    if value.is_null() {
        return remove_entry(text, table, name);
    }
    let mut text = with_entry(text, table, name)?;
    let holders = sections(&text)?.into_iter().filter(|(header, _)| path.starts_with(header));
    let range =
        holders.max_by_key(|(header, _)| header.len()).map_or(0..text.len(), |(_, range)| range);
    let edited = like(&text[range.clone()], set(&text[range.clone()], path, value)?);
    text.replace_range(range, &edited);
    Ok(text)
}

/// The library writes every line's end as LF.
fn like(original: &str, edited: String) -> String {
    if original.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    }
}

/// In the order of the text. The first has no header.
fn sections(text: &str) -> Result<Vec<Section>> {
    fn collect(table: &Table, path: &[String], headers: &mut Vec<(usize, Vec<String>)>) {
        for (key, item) in table {
            let path = [path, &[key.into()]].concat();
            for inner in
                item.as_table().into_iter().chain(item.as_array_of_tables().into_iter().flatten())
            {
                let header = inner.span().filter(|_| !inner.is_implicit() && !inner.is_dotted());
                headers.extend(header.map(|span| (span.start, path.clone())));
                collect(inner, &path, headers);
            }
        }
    }
    let mut headers = vec![(0, Vec::new())];
    collect(Document::parse(text)?.as_table(), &[], &mut headers);
    headers.sort();
    let ends: Vec<_> =
        headers.iter().skip(1).map(|(start, _)| *start).chain([text.len()]).collect();
    Ok(headers.into_iter().zip(ends).map(|((start, path), end)| (path, start..end)).collect())
}

/// A new entry goes at the very end, so that every comment stays in the table where it is.
fn with_entry(text: &str, table: &str, name: &str) -> Result<String> {
    let document = Document::parse(text)?;
    if document.get(table).is_some_and(|servers| !servers.is_table() || servers.get(name).is_some())
    {
        return Ok(text.into());
    }
    let gap = "\n".repeat(
        usize::from(!text.is_empty()) + usize::from(!text.is_empty() && !text.ends_with('\n')),
    );
    Ok(text.to_owned() + &like(text, format!("{gap}[{table}.{}]\n", Key::new(name))))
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

fn remove_entry(text: &str, table: &str, name: &str) -> Result<String> {
    let mut kept = String::new();
    for (header, range) in sections(text)? {
        let section = &text[range];
        let mut document: DocumentMut = section.parse()?;
        if header.starts_with(&[table.into(), name.into()]) {
            // What follows its last member may be about the next table, and stays.
            let blank_line = ["\n\r\n", "\n\n"].into_iter().find(|end| kept.ends_with(end));
            kept.truncate(kept.len() - blank_line.map_or(0, |end| end.len() - 1));
            kept += &like(section, document.trailing().as_str().unwrap_or_default().into());
        } else if document
            .get_mut(table)
            .and_then(|servers| servers.as_table_like_mut()?.remove(name))
            .is_some()
        {
            kept += &like(section, document.to_string());
        } else {
            kept += section;
        }
    }
    Ok(kept)
}
