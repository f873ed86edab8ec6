//! Reads a list through all its pages.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::fetch::Fetcher;
use crate::error::{Error, ErrorKind};
use crate::json::{self, Object};
use crate::model::ToolInfo;
use crate::wire::client::{ListPage, cursor_params, legacy_task};
use crate::wire::{Change, List, Method};
use crate::{footprint, schema};

/// The items of every page. One `timeout` covers all the pages.
pub(super) async fn read(fetcher: &Fetcher, list: List) -> Result<Vec<Object>, Error> {
    let tracker = fetcher.requester.track(Method::List(list));
    tracker.within(Duration::MAX, fetcher.requester.config.timeout, read_pages(fetcher, list)).await
}

/// Also notes which arguments each tool wants in headers, and leaves out one whose marks are illegal.
pub(super) async fn read_tools(fetcher: &Fetcher) -> Result<Vec<ToolInfo>, Error> {
    let mut tools: Vec<_> = read(fetcher, List::Tools).await?.into_iter().map(ToolInfo).collect();
    let task_tools = tools.iter().filter(|tool| legacy_task::is_required_by(tool));
    let task_tools = task_tools.map(|tool| tool.name().to_owned()).collect();
    *fetcher.requester.server.task_tools.lock() = Some(task_tools);
    if fetcher.requester.sends_header_params() {
        let mut header_params = HashMap::new();
        tools.retain(|tool| match schema::header_params(tool.input_schema()) {
            Ok(found) => {
                header_params.insert(tool.name().to_owned(), found.into());
                true
            }
            Err(why) => {
                tracing::warn!("left out the tool {:?}: {why:?}", json::excerpt(tool.name()));
                false
            }
        });
        *fetcher.requester.server.header_params.lock() = header_params;
    }
    Ok(tools)
}

/// What the pages so far have brought.
#[derive(Default)]
struct Pages {
    items: Vec<Object>,
    cursors: HashSet<String>,
    /// The latest cursor is empty. The protocol counts that as one, and many servers mean the end.
    may_have_ended: bool,
    bytes: usize,
    memory: usize,
}

async fn read_pages(fetcher: &Fetcher, list: List) -> Result<Vec<Object>, Error> {
    let (config, topic) = (&fetcher.requester.config, Change::List(list.kind()));
    let (mut pages, mut params, mut may_restart) = (Pages::default(), Object::new(), true);
    loop {
        let result = match fetcher
            .request(Method::List(list), &mut params, Some(topic.clone()))
            .await
        {
            Err(error) if pages.may_have_ended && error.code().is_some() => return Ok(pages.items),
            // A cursor from a cached page may be one that the server no longer knows.
            Err(error)
                if error.kind() == ErrorKind::InvalidParams
                    && !pages.cursors.is_empty()
                    && may_restart =>
            {
                fetcher.requester.server.invalidate(Some(&topic));
                (pages, params, may_restart) = (Pages::default(), Object::new(), false);
                continue;
            }
            outcome => outcome?,
        };
        let text = result.to_string();
        pages.bytes += text.len();
        pages.memory += footprint::of(text.as_bytes());
        let mut page = ListPage::read(result, list)?;
        if pages.may_have_ended {
            let count = page.items.len();
            let seen: HashSet<_> =
                pages.items.iter().map(|item| ListPage::identifier(item, list)).collect();
            page.items.retain(|item| !seen.contains(&ListPage::identifier(item, list)));
            let has_come_round = page.items.len() < count;
            page.next_cursor.take_if(|cursor| has_come_round || pages.cursors.contains(cursor));
        }
        pages.items.extend(page.items);
        let Some(cursor) = page.next_cursor else { return Ok(pages.items) };
        (params, pages.may_have_ended) = (cursor_params(&cursor), cursor.is_empty());
        let problem = if !pages.cursors.insert(cursor) {
            "repeats a cursor".to_owned()
        } else if pages.cursors.len() >= config.max_pages {
            format!("has more than {} pages, the `max_pages`", config.max_pages)
        } else if pages.bytes > config.max_message_size {
            "is over the `max_message_size`".to_owned()
        } else if pages.memory > footprint::allowance(config.max_message_size) {
            "holds too many values for the `max_message_size`".to_owned()
        } else {
            continue;
        };
        return Err(Error::protocol(format!("the server's list of {} {problem}", list.member())));
    }
}
