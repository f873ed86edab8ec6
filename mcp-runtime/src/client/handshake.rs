//! Opening a connection: finding the server's revision, and a legacy server's handshake.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};

use super::api::Owner;
use super::link::Digest;
use super::round::Core;
use super::watch::Listeners;
use super::{Client, ClientBuilder, Inbox, Link, LinkError};
use crate::json::{self, Object};
use crate::sync::RwLock;
use crate::wire::client::{Agreement, initialize_params};
use crate::wire::{Method, notifications};
use crate::{Error, ErrorKind, Revision, jsonrpc};

/// A server that has no address is the same as no other.
fn unique_server() -> Digest {
    static LAST: AtomicU64 = AtomicU64::new(0);
    let mut digest = Digest::default();
    digest[..8].copy_from_slice(&LAST.fetch_add(1, Relaxed).to_le_bytes());
    digest
}

impl Client {
    pub(crate) async fn open(
        builder: ClientBuilder,
        inbox: Arc<Inbox>,
        link: Arc<dyn Link>,
    ) -> Result<Self, Error> {
        let revision = builder.revision.unwrap_or(Revision::NEWEST);
        let (renewals, following, operations, header_params, last_id, open_questions) =
            Default::default();
        let core = Arc::new(Core {
            parting: Arc::default(),
            cache: builder.cache.unwrap_or_default(),
            server: link.server().unwrap_or_else(unique_server),
            agreement: RwLock::new(Agreement {
                revision,
                info: None,
                capabilities: Object::new(),
                instructions: None,
            }),
            inbox,
            link,
            renewals,
            following,
            operations,
            header_params,
            last_id,
            open_questions,
            room_for_replies: tokio::sync::Semaphore::new(super::round::ROOM_FOR_REPLIES).into(),
        });
        let _ = core.inbox.core.set(Arc::downgrade(&core));
        let client = Self(Arc::new(Owner(core.clone())));
        if revision.has_sessions() {
            core.shake_hands(revision).await?;
        } else {
            core.find_revision(builder.revision.is_none()).await?;
        }
        core.start_following().await;
        Ok(client)
    }
}

impl Core {
    /// A request that is part of opening, and so cannot wait for the opening to end.
    pub async fn opening_request(
        self: &Arc<Self>,
        method: Method,
        params: Object,
    ) -> Result<Value, LinkError> {
        let (watch, settings) =
            (self.watch(method, None, Listeners::default()), &self.inbox.settings);
        let attempts = async {
            let mut credentials = self.link.clone().credentials(None).await?;
            let attempt = |credentials| self.round_trip(&watch, params.clone(), credentials);
            Ok(self.authorized(&mut credentials, attempt).await)
        };
        watch.bound(settings.idle_timeout, settings.timeout, attempts).await?
    }

    /// Returns whether the server is a modern one.
    async fn probe(self: &Arc<Self>) -> Result<bool, Error> {
        self.agreement.write().revision = Revision::NEWEST;
        let mut outcome = self.opening_request(Method::Discover, Object::new()).await;
        if matches!(&outcome, Err(LinkError::Failed(error)) if Agreement::invites_retry(error)) {
            outcome = self.opening_request(Method::Discover, Object::new()).await;
        }
        let agreement = match outcome {
            Err(LinkError::Rejected(_) | LinkError::SessionEnded) => None,
            // A failure that is no answer of the server's says nothing about its era.
            Err(LinkError::Failed(error) | LinkError::Challenged { error, .. })
                if error.code().is_none() =>
            {
                return Err(error);
            }
            outcome => Agreement::from_probe(outcome.map_err(Error::from))?,
        };
        Ok(agreement.map(|agreement| *self.agreement.write() = agreement).is_some())
    }

    async fn find_revision(self: &Arc<Self>, may_fall_back: bool) -> Result<(), Error> {
        // HTTP always answers, so there a silence is no sign of a legacy server.
        let probed = if may_fall_back && !self.link.has_streams() {
            tokio::time::timeout(self.inbox.settings.probe_timeout, self.probe()).await.ok()
        } else {
            Some(self.probe().await)
        };
        match probed {
            Some(Ok(true)) => Ok(()),
            Some(Ok(false)) if may_fall_back => self.shake_hands(Revision::NEWEST_LEGACY).await,
            Some(Ok(false)) => Err(Error::local(
                ErrorKind::Unsupported,
                format!("the server does not speak {}", Revision::NEWEST),
            )),
            Some(Err(error))
                if error.kind() != ErrorKind::TimedOut
                    || self.link.has_streams()
                    || !may_fall_back =>
            {
                Err(error)
            }
            // A modern server that was only slow to start refuses the handshake.
            Some(Err(_)) | None => match self.shake_hands(Revision::NEWEST_LEGACY).await {
                Err(error) if error.code().is_some() => {
                    self.probe().await?.then_some(()).ok_or(error)
                }
                outcome => outcome,
            },
        }
    }

    pub async fn shake_hands(self: &Arc<Self>, revision: Revision) -> Result<(), Error> {
        let settings = &self.inbox.settings;
        self.agreement.write().revision = revision;
        let params = initialize_params(revision, &settings.info, &settings.capabilities);
        let agreement =
            Agreement::from_initialize(&self.opening_request(Method::Initialize, params).await?)?;
        let has_logs = agreement.capabilities.contains_key("logging");
        *self.agreement.write() = agreement;
        let initialized = self.send(
            notifications::INITIALIZED,
            jsonrpc::encode_call(None, notifications::INITIALIZED, &Object::new()),
        );
        let watch = self.watch(Method::Initialize, None, Listeners::default());
        watch
            .bound(settings.idle_timeout, settings.timeout, async { Ok(initialized.await?) })
            .await?;
        // A server that refuses this still serves calls, at a level of its own choice.
        if has_logs && (settings.on_log.is_some() || settings.log_level != crate::Level::Info) {
            let params = json::object(json!({ "level": settings.log_level.as_str() }));
            let _ = self.opening_request(Method::SetLevel, params).await;
        }
        Ok(())
    }
}
