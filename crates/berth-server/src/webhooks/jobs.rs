//! Gathers what the rules for jobs need to know about the cluster.

use std::sync::Arc;
use std::time::Duration;

use berth_api::field::FieldError;
use berth_api::frameworks::Framework;
use berth_api::gates::Gate;
use berth_api::keys;
use berth_api::resource::{Key, Resource};
use berth_control::{Source, Verb};
use berth_jobs::pods::{self, ServingKind};
use berth_jobs::{JobKind, Update, WebhookContext, built_kind};
use serde_json::Value;

use super::Webhooks;
use super::review::{Denial, Review, metadata};

/// This is less than the API server's timeout, so that the user gets Berth's message.
const LOADING_TIMEOUT: Duration = Duration::from_secs(8);

enum Handling {
    Job(Arc<JobKind>),
    Pod,
    Serving(ServingKind),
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
        let (context, mut object) = (self.webhook_context(review).await?, review.object.clone());
        let kinds = self.manager.view().kinds();
        match handling {
            Handling::Job(kind) => berth_jobs::apply_defaults(&kind, &mut object, context, &kinds)?,
            Handling::Pod => {
                pods::default_pod(&mut object, context, &self.settings)?;
                if let Some(uid) = self.deployment_of(review).await? {
                    object["metadata"]["annotations"][keys::DEPLOYMENT_UID] = uid;
                }
            }
            Handling::Serving(kind) => {
                let context =
                    review.old_object.as_ref().map_or(context, |old| pods::context_for_update(old, context));
                pods::default_serving(kind, &mut object, context, &kinds)?
            }
        }
        Ok(Some(object))
    }

    /// Returns the UID of the queued Deployment that a new pod runs for, if its Workload is to have that.
    async fn deployment_of(&self, review: &Review) -> Result<Option<Value>, Denial> {
        const REPLICA_SET: Resource = Resource::of("apps/v1", "ReplicaSet", "replicasets");
        let parent = &review.object["metadata"]["annotations"][keys::POD_SUSPENDING_PARENT];
        if !self.settings.gates.enabled(Gate::DeploymentJobUIDLabel) || parent != "deployment" {
            return Ok(None);
        }
        let pod = metadata(&review.object)?;
        let Some(owner) = pod.controller().filter(|it| REPLICA_SET.is(&it.api_version, &it.kind)) else {
            return Ok(None);
        };
        let replica_set =
            self.read(Verb::GetMetadata, &REPLICA_SET, &Key::new(&review.namespace, &owner.name)).await?;
        let replica_set = replica_set.as_ref().map(metadata).transpose()?.filter(|it| it.uid == owner.uid);
        Ok(replica_set.and_then(|it| Some(it.controller()?.uid.as_str().into())))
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
            Some(Handling::Pod) => {
                let has_default_queue = self.manager.view().has_default_queue(&review.namespace);
                [
                    pods::validate_pod(new, old, has_default_queue, settings),
                    self.guard_pod(review).await?,
                    self.guard_limits(review).await?,
                ]
                .concat()
            }
            Some(Handling::Serving(kind)) => [
                pods::validate_serving(kind, new, old, settings),
                self.guard_owner(review).await?,
                self.guard_parent(review).await?,
                self.guard_limits(review).await?,
            ]
            .concat(),
        })
    }

    /// Returns `None` for a kind that is not enabled.
    fn handling(&self, framework: &Framework) -> Option<Handling> {
        if pods::POD.kind == framework.kind {
            return pods::are_queued(&self.settings).then_some(Handling::Pod);
        }
        let name = Some(framework.name).filter(|name| self.settings.integrations.enables(name))?;
        let server = ServingKind::named(name).map(Handling::Serving);
        server.or_else(|| built_kind(name).map(Handling::Job))
    }

    pub(super) async fn validate_as(
        &self,
        kind: &JobKind,
        review: &Review,
    ) -> Result<Vec<FieldError>, Denial> {
        let (settings, new, old) = (&self.settings, &review.object, review.old_object.as_ref());
        let dependency = match kind.dependency(new, &settings.gates) {
            None => None,
            Some((dependency, key)) => self.read(Verb::Get, &dependency.resource(), &key).await?,
        };
        let has_default_queue = self.manager.view().has_default_queue(&review.namespace);
        let dependency = dependency.as_ref();
        let mut errors = berth_jobs::validate(kind, new, old, dependency, has_default_queue, settings);
        errors.extend(self.guard_owner(review).await?);
        errors.extend(self.guard_limits(review).await?);
        if let Some(old) = old {
            errors.extend(self.guard_job(review, Update { kind, new, old, dependency, settings }).await?);
        }
        Ok(errors)
    }

    pub(super) async fn await_view(&self) -> Result<(), Denial> {
        let loading = tokio::time::timeout(LOADING_TIMEOUT, self.manager.view_loaded());
        loading
            .await
            .map_err(|_| Denial::undecided("the manager has not loaded the LocalQueues yet".to_owned()))
    }

    pub(super) async fn webhook_context(&self, review: &Review) -> Result<WebhookContext, Denial> {
        self.await_view().await?;
        let (view, metadata) = (self.manager.view(), metadata(&review.object)?);
        let has_default_queue = view.has_default_queue(&review.namespace);
        let takes_unlabelled = has_default_queue || self.settings.manage_jobs_without_queue_name;
        let may_be_queued = takes_unlabelled || metadata.labels.contains_key(keys::QUEUE_LABEL);
        let queue = metadata.labels.get(keys::QUEUE_LABEL).map_or("default", |name| name.as_str());
        let owner_chain =
            if may_be_queued { self.owner_chain(&metadata, &review.namespace).await? } else { None };
        let has_managed_ancestor = match &owner_chain {
            Some(owner_chain) if review.object["kind"] == pods::POD.kind.as_str() => {
                self.is_pod_of(review, owner_chain).await?
            }
            _ => owner_chain.is_some(),
        };
        Ok(WebhookContext {
            is_dispatched: view.dispatches(&Key::new(&review.namespace, queue)),
            namespace_in_scope: may_be_queued && self.is_in_scope(&review.namespace).await?,
            has_default_queue,
            has_default_class: view.has_default_class(),
            has_managed_ancestor,
        })
    }

    pub(super) async fn is_in_scope(&self, namespace: &str) -> Result<bool, Denial> {
        if let Some(in_scope) = self.manager.view().in_scope(namespace) {
            return Ok(in_scope);
        }
        let found =
            self.read(Verb::GetMetadata, &Source::Namespace.resource(), &Key::cluster(namespace)).await?;
        let found = found.as_ref().map(metadata).transpose()?;
        Ok(found.is_some_and(|metadata| berth_jobs::in_scope(&self.settings, &metadata.labels)))
    }
}
