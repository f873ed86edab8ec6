//! Routes a request to its answer. Every transport and revision comes through here.

use std::sync::Arc;

use tracing::Span;

use super::audience::Membership;
#[cfg(feature = "tasks")]
use super::tasks::Following;
use super::{Connection, Engine, Job, invoke, listing, span};
use crate::Context;
use crate::call::{Exchange, Origin, Responder, Urgency, Work, attach, race, with_buffer};
use crate::error::{Error, code};
use crate::jsonrpc::{Params, Request};
use crate::model::Kind;
use crate::wire::{self, Change, Method, Offer, Reply, Terms, notice};

/// How a request is going to be answered.
pub(super) enum Plan {
    /// At once, because no user code is involved.
    Reply(Reply),
    Invoke(invoke::Invocation),
    /// By other work that can be cancelled, with the name that its logs carry.
    Work(Arc<str>, Box<dyn FnOnce(Context) -> Work<Reply> + Send>),
}

impl Connection {
    pub(super) fn dispatch(&self, request: Request<'_>, responder: Responder) -> Option<Job> {
        let Request { id, method: name, mut params } = request;
        let method = Method::named(&name);
        let terms = match Terms::of(method, &params, || self.session.handshake.read().clone()) {
            Ok(terms) => terms,
            Err(error) => {
                responder.reject(self.revision(), Some(&id), &error);
                return None;
            }
        };
        let revision = terms.revision;
        let plan = match method.filter(|method| method.exists_in(revision)) {
            None => Err(Method::unserved(&name)),
            Some(Method::Initialize) if responder.is_in_batch() => {
                Err(Error::coded(code::INVALID_REQUEST, "`initialize` cannot be part of a batch"))
            }
            Some(_) if self.engine.closing.is_raised() => {
                Err(Error::internal("the server is shutting down; this request was not started"))
            }
            Some(method) => self.plan(method, &mut params, &terms, &responder.origin),
        };
        let span = method.map_or_else(Span::none, |method| span::of(method, &id, &params, &terms));
        let open = |name, responder| {
            let working =
                Exchange::new(id.clone(), terms, self.session.clone(), name).open(responder)?;
            if self.engine.env.forwarded.is_some() {
                attach(&span, &working.0);
            }
            Some(working)
        };
        match plan {
            Ok(Plan::Invoke(invocation)) => {
                let working = open(invocation.definition.name.clone(), responder)?;
                return Some(invocation.into_job(&self.engine, working, span));
            }
            Ok(Plan::Work(name, start)) => {
                return Some(invoke::work_job(open(name, responder)?, span, start));
            }
            Ok(Plan::Reply(reply)) => with_buffer(|out| {
                wire::write_response(out, revision, &self.engine.env.identity, &id, reply);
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
        terms: &Terms,
        origin: &Origin,
    ) -> Result<Plan, Error> {
        let hub = &self.engine.hub;
        let listener = self.membership.as_ref().map(|membership| &*membership.listener);
        if !terms.revision.has_sessions() && method != Method::Discover {
            hub.audience.saw_modern_request(listener, &hub.shared.drops);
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
                    wire::task::require(terms, &invocation.definition.name)?;
                }
                #[cfg(feature = "http")]
                if let Some((headers, input)) =
                    origin.headers().zip(invocation.definition.input.as_ref())
                    && !terms.revision.has_sessions()
                {
                    wire::headers::check_mirrors(headers, &input.mirrors, &invocation.arguments)?;
                }
                return Ok(Plan::Invoke(invocation));
            }
            Method::List(list) => {
                needs(list.kind())?;
                return listing::plan(
                    &self.engine,
                    &registry,
                    list,
                    params,
                    terms.revision,
                    origin,
                );
            }
            Method::Complete => {
                needs(Kind::Prompt).or_else(|_| needs(Kind::Resource))?;
                return invoke::plan_completion(&registry, params, origin);
            }
            Method::Listen => {
                let mut changes = notice::read_filter(params.get("notifications"))?;
                changes.retain(|change| match change {
                    Change::List(kind) => registry.serves(*kind),
                    Change::Resource(uri) => {
                        registry.serves(Kind::Resource) && origin.allows(&registry.scopes_of(uri))
                    }
                });
                return self.listen(
                    changes,
                    #[cfg(feature = "tasks")]
                    Following::plan(&self.engine.tasks, params.get("notifications"), terms)?,
                );
            }
            #[cfg(feature = "tasks")]
            Method::Task(action) => return self.engine.tasks.plan(action, params, terms),
            Method::Initialize | Method::Discover => {
                let kinds: Vec<_> =
                    Kind::ALL.into_iter().filter(|kind| registry.serves(*kind)).collect();
                if method == Method::Initialize {
                    *self.session.handshake.write() = Some(terms.handshake());
                    for (listener, kind) in
                        listener.iter().flat_map(|l| kinds.iter().map(move |kind| (l, kind)))
                    {
                        listener.want(Change::List(*kind))?;
                    }
                }
                let settings = &self.engine.settings;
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
                return Ok(Plan::Reply(Reply::Offer(Box::new(Offer {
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
        let engine = self.engine.clone();
        let membership = Membership::new(engine.hub.clone(), None);
        let acknowledged = notice::filter(&changes);
        changes.into_iter().try_for_each(|change| membership.listener.want(change))?;
        let stream = move |ctx: Context| -> Work<Reply> {
            let exchange = ctx.exchange;
            Box::pin(async move {
                #[cfg(feature = "tasks")]
                let mut acknowledged = acknowledged;
                #[cfg(feature = "tasks")]
                if let Some(following) = &mut following {
                    following.agree(&exchange, &mut acknowledged).await?;
                }
                let message =
                    notice::on_stream(notice::ACKNOWLEDGED, acknowledged, Some(&exchange.id));
                if exchange.send(&message, Urgency::Ordinary).await.is_ok() {
                    let announcing = announce(&engine, &membership, &exchange);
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
async fn announce(engine: &Engine, membership: &Membership, exchange: &Exchange) {
    let mut is_open = true;
    while is_open {
        let changes = race(membership.listener.next_changes(), engine.closing.raised()).await;
        is_open = changes.is_some();
        for change in changes.unwrap_or_else(|| membership.listener.take_changes()) {
            let message = notice::change(&change, Some(&exchange.id));
            is_open &= exchange.send(&message, Urgency::Ordinary).await.is_ok();
        }
    }
}
