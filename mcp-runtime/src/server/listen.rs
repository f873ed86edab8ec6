//! `subscriptions/listen`: a request that stays open, and carries changes.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::Poll;

use super::filter::View;
use super::plan::Plan;
use super::running::RunningServer;
use super::subscriptions::{Listener, SubscriptionGuard};
use crate::call::{BoxFuture, Exchange, Urgency};
use crate::error::Error;
use crate::jsonrpc::Params;
use crate::model::Kind;
use crate::wire::{Change, Method, Reply, RequestMeta, notifications};

pub(super) fn plan(
    running: &Arc<RunningServer>,
    view: &View<'_>,
    params: &Params<'_>,
    meta: &RequestMeta,
) -> Result<Plan, Error> {
    let filter = params.get("notifications").unwrap_or(&serde_json::Value::Null);
    let mut changes = notifications::read_filter(Some(filter))?;
    let mut forwarded = Vec::new();
    changes.retain(|change| match change {
        Change::List(kind) => view.registry.serves(*kind),
        Change::Resource(uri) => {
            let heard = view.may_hear(uri).ok().filter(|_| view.registry.serves(Kind::Resource));
            forwarded.extend(
                heard
                    .iter()
                    .flatten()
                    .filter_map(|found| Some((uri.clone(), found.subscribe(uri)?))),
            );
            heard.is_some()
        }
    });
    let mut feeds = Vec::new();
    for extension in &running.extensions {
        feeds.extend(extension.listen(filter, meta)?);
    }
    let subscription = SubscriptionGuard::new(&running.state.subscriptions, None);
    let running = running.clone();
    for change in &changes {
        subscription.listener.want(change.clone())?;
    }
    Ok(Plan::work(Method::Listen.name(), |ctx| async move {
        for (uri, subscribing) in forwarded {
            match subscribing.await {
                Ok(hold) => subscription.listener.hold(uri, hold),
                Err(_) => {
                    changes.retain(|change| !matches!(change, Change::Resource(own) if *own == uri))
                }
            }
        }
        let (mut sending, mut acknowledged) = (Vec::new(), notifications::filter(&changes));
        for feed in feeds {
            let opened = feed.open(ctx.clone(), acknowledged).await?;
            acknowledged = opened.0;
            sending.push(opened.1);
        }
        let (exchange, method) = (&ctx.exchange, notifications::ACKNOWLEDGED);
        let message = notifications::on_stream(method, acknowledged, Some(&exchange.id));
        if exchange.send(&message, Urgency::Ordinary).await.is_ok() {
            tokio::select! {
                biased;
                () = announce(&running, &subscription.listener, exchange) => {}
                () = exchange.origin.expired() => {}
                () = run_for_ever(sending) => {}
            }
        }
        Ok(Reply::StreamEnded)
    }))
}

/// The stream stays open after a feed has nothing more to send.
async fn run_for_ever(mut feeds: Vec<BoxFuture<()>>) {
    poll_fn(|cx| {
        feeds.retain_mut(|feed| feed.as_mut().poll(cx).is_pending());
        if feeds.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    pending().await
}

/// Sends changes until the stream or the server closes.
async fn announce(running: &RunningServer, listener: &Listener, exchange: &Exchange) {
    let mut is_open = true;
    while is_open {
        let changes = tokio::select! {
            biased;
            changes = listener.next_changes() => changes,
            () = running.closing.raised() => {
                is_open = false;
                listener.take_changes()
            }
        };
        for change in changes {
            let message = notifications::change(&change, Some(&exchange.id));
            is_open &= exchange.send(&message, Urgency::Ordinary).await.is_ok();
        }
    }
}
