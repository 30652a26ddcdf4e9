//! Gathers what the rules for jobs need to know about the cluster.

use std::sync::Arc;
use std::time::Duration;

use berth_api::field::FieldError;
use berth_api::frameworks::Framework;
use berth_api::gates::Gate;
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_api::{documents, keys};
use berth_control::{Failure, Request, Source, Verb};
use berth_jobs::pods::{self, ServingKind};
use berth_jobs::{Ancestry, JobKind, Owner, Surroundings, ancestry, built_kind};
use serde_json::Value;

use super::Webhooks;
use super::review::{Denial, Review};

/// Less than the API server's timeout, so that the user gets our message.
const LOADING_PATIENCE: Duration = Duration::from_secs(8);

enum Handling {
    Job(Arc<JobKind>),
    Pod,
    Server(ServingKind),
}

impl Webhooks {
    pub(super) async fn mutate_job(
        &self,
        framework: &Framework,
        review: &Review,
    ) -> Result<Option<Value>, Denial> {
        let is_let_go = self.settings.gates.enabled(Gate::SkipAncestorCheckForDeletedWorkloads)
            && !review.object["metadata"]["deletionTimestamp"].is_null();
        let Some(handling) = self.handling(framework).filter(|_| !is_let_go) else { return Ok(None) };
        let (around, mut object) = (self.surroundings(review).await?, review.object.clone());
        let kinds = self.manager.view().kinds();
        match handling {
            Handling::Job(kind) => berth_jobs::apply_defaults(&kind, &mut object, around, &kinds)?,
            Handling::Pod => pods::default_pod(&mut object, around, &self.settings)?,
            Handling::Server(kind) => pods::default_server(kind, &mut object, around, &kinds)?,
        }
        Ok(Some(object))
    }

    pub(super) async fn validate_job(
        &self,
        framework: &Framework,
        review: &Review,
    ) -> Result<Vec<FieldError>, Denial> {
        let (settings, new, old) = (&self.settings, &review.object, review.old_object.as_ref());
        Ok(match self.handling(framework) {
            None => Vec::new(),
            Some(Handling::Job(kind)) => self.validate_as(&kind, review).await?,
            Some(Handling::Pod) => pods::validate_pod(
                new,
                old,
                self.manager.view().has_default_queue(&review.namespace),
                settings,
            ),
            Some(Handling::Server(kind)) => pods::validate_server(kind, new, old, settings),
        })
    }

    /// `None` for a kind that is not enabled.
    fn handling(&self, framework: &Framework) -> Option<Handling> {
        if pods::POD.kind == framework.kind {
            return pods::are_queued(&self.settings).then_some(Handling::Pod);
        }
        let name = Some(framework.name).filter(|name| self.settings.integrations.enables(name))?;
        let server = ServingKind::named(name).map(Handling::Server);
        server.or_else(|| built_kind(name).map(Handling::Job))
    }

    pub(super) async fn validate_as(
        &self,
        kind: &JobKind,
        review: &Review,
    ) -> Result<Vec<FieldError>, Denial> {
        let (settings, new, old) = (&self.settings, &review.object, review.old_object.as_ref());
        let companion = match kind.companion(new, &settings.gates) {
            None => None,
            Some((companion, key)) => {
                let resource = companion.resource();
                self.client
                    .find(&resource, &key)
                    .await
                    .map_err(|error| unreadable(&resource, &key, &error))?
            }
        };
        let has_default_queue = self.manager.view().has_default_queue(&review.namespace);
        Ok(berth_jobs::validate(kind, new, old, companion.as_ref(), has_default_queue, settings))
    }

    pub(super) async fn await_view(&self) -> Result<(), Denial> {
        let loading = tokio::time::timeout(LOADING_PATIENCE, self.manager.view_loaded());
        loading
            .await
            .map_err(|_| Denial::undecided("the manager has not loaded the LocalQueues yet".to_owned()))
    }

    pub(super) async fn surroundings(&self, review: &Review) -> Result<Surroundings, Denial> {
        self.await_view().await?;
        let (view, metadata) = (self.manager.view(), metadata(&review.object)?);
        let has_default_queue = view.has_default_queue(&review.namespace);
        let takes_unlabelled = has_default_queue || self.settings.manage_jobs_without_queue_name;
        let may_be_queued = takes_unlabelled || metadata.labels.contains_key(keys::QUEUE_LABEL);
        let queue = metadata.labels.get(keys::QUEUE_LABEL).map_or("default", |name| name.as_str());
        Ok(Surroundings {
            is_dispatched: view.dispatches(&Key::new(&review.namespace, queue)),
            namespace_in_scope: may_be_queued && self.is_in_scope(&review.namespace).await?,
            has_default_queue,
            has_default_class: view.has_default_class(),
            has_managed_ancestor: may_be_queued
                && self.has_managed_ancestor(&metadata, &review.namespace).await?,
        })
    }

    async fn is_in_scope(&self, namespace: &str) -> Result<bool, Denial> {
        if let Some(in_scope) = self.manager.view().in_scope(namespace) {
            return Ok(in_scope);
        }
        let found = self.read_metadata(&Source::Namespace.resource(), &Key::cluster(namespace)).await?;
        Ok(found.is_some_and(|metadata| berth_jobs::in_scope(&self.settings, &metadata.labels)))
    }

    async fn has_managed_ancestor(&self, metadata: &ObjectMeta, namespace: &str) -> Result<bool, Denial> {
        let (mut chain, kinds) = (Vec::new(), self.manager.view().kinds());
        loop {
            match ancestry(metadata.controller(), &chain, &kinds) {
                Ancestry::TopLevel => return Ok(false),
                Ancestry::ManagedBy(_) => return Ok(true),
                Ancestry::TooDeep => {
                    return Err(FieldError::forbidden(
                        "metadata.ownerReferences",
                        "there are more than 10 levels of owners, or they form a cycle",
                    )
                    .into());
                }
                Ancestry::Needs { resource, name } => {
                    let owner = self.read_metadata(&resource, &Key::new(namespace, &name)).await?;
                    // Such an object comes this far only with `SkipAncestorCheckForDeletedWorkloads` off.
                    if owner.is_none() && metadata.deletion_timestamp.is_some() {
                        let cause = format!("its owner, {} {name:?}, does not exist", resource.kind);
                        return Err(FieldError::forbidden("metadata.ownerReferences", cause).into());
                    }
                    chain.push(owner.as_ref().map(Owner::from).unwrap_or_default());
                }
            }
        }
    }

    async fn read_metadata(&self, resource: &Resource, key: &Key) -> Result<Option<ObjectMeta>, Denial> {
        match self.client.call_json(&Request::new(Verb::GetMetadata, resource, key, Value::Null)).await {
            Ok(object) => Ok(Some(metadata(&object)?)),
            Err(Failure::Gone) => Ok(None),
            Err(error) => Err(unreadable(resource, key, &error)),
        }
    }
}

fn unreadable(resource: &Resource, key: &Key, failure: &Failure) -> Denial {
    Denial::undecided(format!("cannot read {} {key}: {failure}", resource.kind))
}

fn metadata(object: &Value) -> Result<ObjectMeta, FieldError> {
    documents::decode_at::<Option<_>>(&object["metadata"], &"metadata".into()).map(Option::unwrap_or_default)
}
