//! Keeps a tenant from stepping around the queue, in a namespace where everything is queued.
//!
//! Controllers do the very things that a tenant must not: they name a job as an object's owner, resume a child, or
//! open a gate. They are told apart by their rights, which Kubernetes' role `edit` does not give.

use std::time::Duration;

use berth_api::Kind;
use berth_api::field::{FieldError, Path};
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_control::Verb;
use berth_jobs::pods::{POD, ServingKind, required_creator};
use berth_jobs::{Update, copies, guarded_pod_changes, known_kind};
use serde_json::{Value, json};

use super::Webhooks;
use super::owners::OwnerChain;
use super::review::{Denial, Review, metadata};
use crate::access::{self, CacheTtls, Wanted};

pub(super) const CACHE_TTLS: CacheTtls =
    CacheTtls { identity: Duration::ZERO, allowed: Duration::from_mins(5), denied: Duration::from_secs(5) };

impl Webhooks {
    pub(super) async fn queues_everything(&self, namespace: &str) -> Result<bool, Denial> {
        self.await_view().await?;
        let takes_unlabelled =
            self.settings.manage_jobs_without_queue_name || self.manager.view().has_default_queue(namespace);
        Ok(takes_unlabelled && self.is_in_scope(namespace).await?)
    }

    /// Returns true if the user is the manager or an administrator, or has a controller's rights over one of the kinds.
    pub(super) async fn is_controller(&self, review: &Review, kinds: &[&Resource]) -> Result<bool, Denial> {
        if review.user.groups.iter().any(|group| group == "system:masters") {
            return Ok(true);
        }
        let workloads = Kind::Workload.resource();
        let of_kinds = kinds.iter().flat_map(|kind| [(*kind, "status"), (*kind, "finalizers")]);
        for (kind, subresource) in of_kinds.chain([(&workloads, "status")]).collect::<Vec<_>>() {
            // The controller of an external framework answers for its own objects.
            let Some(plural) = &kind.plural else { return Ok(true) };
            let right = json!({
                "verb": "update", "namespace": review.namespace,
                "group": kind.group(), "resource": plural, "subresource": subresource,
            });
            if self.has_right(review, right).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn has_right(&self, review: &Review, right: Value) -> Result<bool, Denial> {
        match self.access.authorize(&review.user, Wanted::Resource(right)).await {
            Ok(()) => Ok(true),
            Err(access::Denial::Forbidden(_)) => Ok(false),
            Err(_) => {
                let user = &review.user.username;
                Err(Denial::undecided(format!("cannot ask the API server for the rights of {user:?}")))
            }
        }
    }

    fn owner_kind(&self, metadata: &ObjectMeta) -> Option<Resource> {
        known_kind(metadata.controller()?, &self.manager.view().kinds())
    }

    /// A job with a controller gets no Workload of its own, so only that controller may say who it is.
    pub(super) async fn guard_owner(&self, review: &Review) -> Result<Vec<FieldError>, Denial> {
        let (new, old) =
            (metadata(&review.object)?, metadata(review.old_object.as_ref().unwrap_or(&Value::Null))?);
        let changed = [&new, &old].into_iter().filter(|_| new.controller() != old.controller());
        for kind in changed.filter_map(|version| self.owner_kind(version)).collect::<Vec<_>>() {
            if self.queues_everything(&review.namespace).await?
                && !self.is_controller(review, &[&kind]).await?
            {
                let cause = format!(
                    "only the controller of a {} may add or remove it as a controller; an owner without `controller: true` is allowed",
                    kind.kind
                );
                return Ok(vec![FieldError::forbidden("metadata.ownerReferences", cause)]);
            }
        }
        Ok(Vec::new())
    }

    /// A pod of a StatefulSet or LeaderWorkerSet runs on that one's Workload, so only a controller may make it.
    pub(super) async fn guard_parent(&self, review: &Review) -> Result<Vec<FieldError>, Denial> {
        let Some((maker, error)) = required_creator(&review.object, review.old_object.as_ref()) else {
            return Ok(Vec::new());
        };
        let is_allowed = !self.queues_everything(&review.namespace).await?
            || self.is_controller(review, &[&maker.resource()]).await?;
        Ok(if is_allowed { Vec::new() } else { vec![error] })
    }

    pub(super) async fn guard_pod(&self, review: &Review) -> Result<Vec<FieldError>, Denial> {
        let Some(old) = &review.old_object else { return self.guard_parent(review).await };
        let errors = guarded_pod_changes(&review.object, old, &Path::default());
        let is_allowed = errors.is_empty()
            || !self.queues_everything(&review.namespace).await?
            || self.is_controller(review, &[]).await?;
        Ok(if is_allowed { Vec::new() } else { errors })
    }

    pub(super) async fn guard_job(
        &self,
        review: &Review,
        update: Update<'_>,
    ) -> Result<Vec<FieldError>, Denial> {
        if let Some(error) = copies::changes_reflected_size(update.new, update.old, &self.settings.gates)
            && !self.is_controller(review, &[]).await?
        {
            return Ok(vec![error]);
        }
        if update.new["spec"] == update.old["spec"] {
            return Ok(Vec::new());
        }
        let metadata = metadata(update.new)?;
        let owner_kind = self.owner_kind(&metadata);
        if self.queues_everything(&review.namespace).await? {
            let errors = update.guarded_changes(owner_kind.is_some());
            let kinds: Vec<_> = owner_kind.iter().chain([&update.kind.resource]).collect();
            if !errors.is_empty()
                && !self.is_controller(review, &kinds).await?
                && (update.is_queued() || self.owner_chain(&metadata, &review.namespace).await?.is_some())
            {
                return Ok(errors);
            }
        }
        let kinds = self.manager.view().kinds();
        let owner = metadata.controller().and_then(|it| Some((it, kinds.find(&it.api_version, &it.kind)?)));
        let Some((reference, kind)) = owner.filter(|_| update.adds_pods()) else { return Ok(Vec::new()) };
        if self.owner_chain(&metadata, &review.namespace).await?.is_none() {
            return Ok(Vec::new());
        }
        let owner =
            self.read(Verb::Get, &kind.resource, &Key::new(&review.namespace, &reference.name)).await?;
        Ok(owner.map(|owner| update.exceeds(kind, &owner)).unwrap_or_default())
    }

    /// Returns true if a new pod really belongs to the job above it. If not, it is queued as a pod of its own.
    pub(super) async fn is_pod_of(&self, review: &Review, owner_chain: &OwnerChain) -> Result<bool, Denial> {
        let OwnerChain { between, top, .. } = owner_chain;
        if !self.queues_everything(&review.namespace).await? {
            return Ok(true);
        }
        // A serving kind's Workloads cover only the pods that it has marked, and those are gated in any case.
        if ServingKind::enabled(&self.settings).any(|kind| kind.resource() == *top) {
            return Ok(false);
        }
        let controller = between.first().unwrap_or(top);
        if !self.is_controller(review, &[controller]).await? {
            // Spark's executors are made by the driver, which has only its tenant's rights.
            let is_executor = *controller == POD && top.group() == "sparkoperator.k8s.io";
            return Ok(is_executor && self.is_within_admission(review, owner_chain).await?);
        }
        // Anybody can give an owner to an object that no webhook of ours sees, such as a ReplicaSet.
        let kinds = self.manager.view().kinds();
        let is_guarded = |kind: &Resource| kinds.find(&kind.api_version, &kind.kind).is_some();
        // An AppWrapper's Workload covers only the pod sets that its author declares.
        let pays_for_all = top.kind != "AppWrapper";
        Ok(top.plural.is_none()
            || (pays_for_all && between.iter().all(is_guarded))
            || self.is_within_admission(review, owner_chain).await?)
    }
}
