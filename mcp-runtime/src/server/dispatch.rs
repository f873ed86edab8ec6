//! Routes a request to its answer. Every transport and revision comes through here.

use std::sync::Arc;

use tracing::Span;

use super::subscriptions::SubscriptionGuard;
#[cfg(feature = "tasks")]
use super::tasks::Following;
use super::{Connection, Execution, RunningServer, invoke, listing, span};
use crate::Context;
use crate::call::{Exchange, Origin, Responder, Urgency, Work, attach, race, with_buffer};
use crate::error::{Error, code};
use crate::jsonrpc::{Params, Request};
use crate::model::Kind;
use crate::wire::{self, Change, Method, Reply, RequestMeta, ServerCapabilities, notifications};

/// How a request is going to be answered.
pub(super) enum Plan {
    /// At once, because no user code is involved.
    Reply(Reply),
    Invoke(invoke::Invocation),
    /// By other work that can be cancelled, with the name that its logs carry.
    Work(Arc<str>, Box<dyn FnOnce(Context) -> Work<Reply> + Send>),
}

impl Connection {
    pub(super) fn dispatch(&self, request: Request<'_>, responder: Responder) -> Option<Execution> {
        let Request { id, method: name, mut params } = request;
        let method = Method::named(&name);
        let meta = match RequestMeta::of(method, &params, || self.session.handshake.read().clone())
        {
            Ok(meta) => meta,
            Err(error) => {
                responder.reject(self.revision(), Some(&id), &error);
                return None;
            }
        };
        let revision = meta.revision;
        let plan = match method.filter(|method| method.exists_in(revision)) {
            None => Err(Method::unserved(&name)),
            Some(Method::Initialize) if responder.is_in_batch() => {
                Err(Error::coded(code::INVALID_REQUEST, "`initialize` cannot be part of a batch"))
            }
            Some(_) if self.running.closing.is_raised() => {
                Err(Error::internal("the server is shutting down; this request was not started"))
            }
            Some(method) => self.plan(method, &mut params, &meta, &responder.origin),
        };
        let span = method.map_or_else(Span::none, |method| span::of(method, &id, &params, &meta));
        let open = |name, responder| {
            let working =
                Exchange::new(id.clone(), meta, self.session.clone(), name).open(responder)?;
            if self.running.env.forwarded.is_some() {
                attach(&span, &working.0);
            }
            Some(working)
        };
        match plan {
            Ok(Plan::Invoke(invocation)) => {
                let working = open(invocation.definition.name.clone(), responder)?;
                return Some(invocation.into_execution(&self.running, working, span));
            }
            Ok(Plan::Work(name, start)) => {
                return Some(invoke::execute(open(name, responder)?, span, start));
            }
            Ok(Plan::Reply(reply)) => with_buffer(|out| {
                wire::write_response(out, revision, &self.running.env.identity, &id, reply);
                responder.send(out, None);
            }),
            Err(error) => {
                span::record_error(&span, &error);
                responder.refuse(Some(revision), Some(&id), &error);
            }
        }
        None
    }

    fn plan(
        &self,
        method: Method,
        params: &mut Params<'_>,
        meta: &RequestMeta,
        origin: &Origin,
    ) -> Result<Plan, Error> {
        let hub = &self.running.state;
        let listener = self.subscription.as_ref().map(|subscription| &*subscription.listener);
        if !meta.revision.has_sessions() && method != Method::Discover {
            hub.subscriptions.saw_modern_request(listener, &hub.shared.drops);
        }
        let registry = hub.registry.read();
        let needs = |kind| {
            if registry.serves(kind) { Ok(()) } else { Err(Method::unserved(method.name())) }
        };
        match method {
            Method::Invoke(kind) => {
                needs(kind)?;
                let invocation = invoke::plan(&registry, kind, params)?;
                origin.require(&invocation.definition.scopes)?;
                #[cfg(feature = "tasks")]
                if invocation.definition.task == Some(crate::handler::TaskMode::Required) {
                    wire::task::require(meta, &invocation.definition.name)?;
                }
                #[cfg(feature = "http")]
                if let Some((headers, input)) =
                    origin.headers().zip(invocation.definition.input.as_ref())
                    && !meta.revision.has_sessions()
                {
                    wire::headers::check_params(
                        headers,
                        &input.header_params,
                        &invocation.arguments,
                    )?;
                }
                return Ok(Plan::Invoke(invocation));
            }
            Method::List(list) => {
                needs(list.kind())?;
                return listing::plan(
                    &self.running,
                    &registry,
                    list,
                    params,
                    meta.revision,
                    origin,
                );
            }
            Method::Complete => {
                needs(Kind::Prompt).or_else(|_| needs(Kind::Resource))?;
                return invoke::plan_completion(&registry, params, origin);
            }
            Method::Listen => {
                let mut changes = notifications::read_filter(params.get("notifications"))?;
                changes.retain(|change| match change {
                    Change::List(kind) => registry.serves(*kind),
                    Change::Resource(uri) => {
                        registry.serves(Kind::Resource) && origin.allows(&registry.scopes_of(uri))
                    }
                });
                return self.listen(
                    changes,
                    #[cfg(feature = "tasks")]
                    Following::plan(&self.running.tasks, params.get("notifications"), meta)?,
                );
            }
            #[cfg(feature = "tasks")]
            Method::Task(action) => return self.running.tasks.plan(action, params, meta),
            Method::Initialize | Method::Discover => {
                let kinds: Vec<_> =
                    Kind::ALL.into_iter().filter(|kind| registry.serves(*kind)).collect();
                if method == Method::Initialize {
                    *self.session.handshake.write() = Some(meta.handshake());
                    for (listener, kind) in
                        listener.iter().flat_map(|l| kinds.iter().map(move |kind| (l, kind)))
                    {
                        listener.want(Change::List(*kind))?;
                    }
                }
                let settings = &self.running.config;
                let extensions = settings.extensions.clone();
                #[cfg(feature = "tasks")]
                let extensions = {
                    let mut all = extensions;
                    if method == Method::Discover && registry.all().any(|tool| tool.task.is_some())
                    {
                        all.insert(wire::task::EXTENSION.into(), serde_json::json!({}));
                    }
                    all
                };
                return Ok(Plan::Reply(Reply::ServerCapabilities(Box::new(ServerCapabilities {
                    kinds,
                    completes: registry.all().any(|definition| definition.completes()),
                    extensions,
                    instructions: settings.instructions.clone(),
                    announces: listener.is_some() || method == Method::Discover,
                }))));
            }
            Method::Subscribe | Method::Unsubscribe => {
                needs(Kind::Resource)?;
                let listener = listener.ok_or_else(|| Method::unserved(method.name()))?;
                let uri = params.text("uri")?;
                if method == Method::Subscribe {
                    origin.require(&registry.scopes_of(uri))?;
                    listener.want(Change::Resource(uri.into()))?
                } else {
                    listener.unsubscribe(uri, &registry)
                }
            }
            Method::SetLevel => self.session.set_level(params.text("level")?.parse()?),
            Method::Ping => {}
        }
        Ok(Plan::Reply(Reply::Empty))
    }

    fn listen(
        &self,
        changes: Vec<Change>,
        #[cfg(feature = "tasks")] mut following: Option<Following>,
    ) -> Result<Plan, Error> {
        let running = self.running.clone();
        let subscription = SubscriptionGuard::new(running.state.clone(), None);
        let acknowledged = notifications::filter(&changes);
        changes.into_iter().try_for_each(|change| subscription.listener.want(change))?;
        let stream = move |ctx: Context| -> Work<Reply> {
            let exchange = ctx.exchange;
            Box::pin(async move {
                #[cfg(feature = "tasks")]
                let mut acknowledged = acknowledged;
                #[cfg(feature = "tasks")]
                if let Some(following) = &mut following {
                    following.agree(&exchange, &mut acknowledged).await?;
                }
                let message = notifications::on_stream(
                    notifications::ACKNOWLEDGED,
                    acknowledged,
                    Some(&exchange.id),
                );
                if exchange.send(&message, Urgency::Ordinary).await.is_ok() {
                    let announcing = announce(&running, &subscription, &exchange);
                    #[cfg(feature = "tasks")]
                    if let Some(following) = following {
                        race(announcing, following.run(&exchange)).await;
                        return Ok(Reply::StreamEnded);
                    }
                    announcing.await;
                }
                Ok(Reply::StreamEnded)
            })
        };
        Ok(Plan::Work(Method::Listen.name().into(), Box::new(stream)))
    }
}

/// Sends changes on a listen stream until it or the server closes.
async fn announce(running: &RunningServer, subscription: &SubscriptionGuard, exchange: &Exchange) {
    let mut is_open = true;
    while is_open {
        let changes = race(subscription.listener.next_changes(), running.closing.raised()).await;
        is_open = changes.is_some();
        for change in changes.unwrap_or_else(|| subscription.listener.take_changes()) {
            let message = notifications::change(&change, Some(&exchange.id));
            is_open &= exchange.send(&message, Urgency::Ordinary).await.is_ok();
        }
    }
}
