//! Records who has submitted a job, and keeps that from being forged or changed.

use berth_api::annotations::SUBMITTER;
use berth_api::field::{FieldError, Path};
use berth_api::keys::{MANAGED_LABEL, MULTIKUEUE_ORIGIN_LABEL, QUEUE_LABEL};
use berth_api::manifests::{self, CRONJOB_WEBHOOK};
use berth_api::resource::{Key, Resource};
use berth_control::Verb;
use berth_jobs::known_kind;
use berth_jobs::pods::{POD, ServingKind};
use serde_json::{Value, json};

use super::Webhooks;
use super::outage::ASK_AGAIN_AFTER;
use super::review::{Denial, Review, metadata};
use crate::certificates::MUTATING;

pub(super) const CRONJOB: Resource = Resource::of("batch/v1", "CronJob", "cronjobs");
/// This bounds the walk, in case the owners form a cycle.
const MAX_OWNERS: usize = 10;

fn submitter_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][SUBMITTER].as_str()
}

fn set_submitter(object: &mut Value, submitter: Option<&str>) {
    if submitter_of(object) != submitter {
        json_patch::merge(object, &json!({"metadata": {"annotations": {SUBMITTER: submitter}}}));
    }
}

fn has_label(object: &Value, key: &str) -> bool {
    object["metadata"]["labels"][key].is_string()
}

impl Webhooks {
    /// `changed` and the result are the job as it should be stored, or `None` to leave it unchanged.
    pub(super) async fn record_submitter(
        &self,
        review: &Review,
        changed: Option<Value>,
    ) -> Result<Option<Value>, Denial> {
        let object = changed.as_ref().unwrap_or(&review.object);
        let claimed = submitter_of(object);
        let submitter = match &review.old_object {
            // A manifest that replaces the object need not repeat it.
            Some(old) => claimed.or(submitter_of(old)).map(str::to_owned),
            None if claimed.is_some() && self.may_pass_on(review).await? => claimed.map(str::to_owned),
            None if changed.is_some() && self.is_queued(object) && self.needs_submitter(review) => {
                Some(self.owners_submitter(review).await?.unwrap_or_else(|| review.user.username.clone()))
            }
            None => None,
        };
        if submitter.as_deref() == claimed {
            return Ok(changed);
        }
        let mut object = changed.unwrap_or_else(|| review.object.clone());
        set_submitter(&mut object, submitter.as_deref());
        Ok(Some(object))
    }

    /// The manager may not read CronJobs, so each carries its submitter in the template of its Jobs.
    pub(super) async fn record_on_cronjob(&self, review: &Review) -> Result<Value, Denial> {
        let passed_on = submitter_of(&review.object).filter(|_| self.is_trusted(review));
        let earlier = review.old_object.as_ref().and_then(submitter_of);
        let own = self.needs_submitter(review).then_some(review.user.username.as_str());
        let (submitter, mut object) = (earlier.or(passed_on).or(own), review.object.clone());
        set_submitter(&mut object, submitter);
        if let Some(template) = object.pointer_mut("/spec/jobTemplate") {
            set_submitter(template, submitter);
        }
        Ok(object)
    }

    /// An operator may do as it likes with the annotations of a child that is not queued itself.
    pub(super) fn guard_submitter(&self, review: &Review) -> Option<FieldError> {
        let (new, old) = (&review.object, review.old_object.as_ref()?);
        let is_child = !self.is_queued(new) && metadata(new).is_ok_and(|it| it.controller().is_some());
        (submitter_of(new) != submitter_of(old) && !is_child)
            .then(|| refusal("it says who has submitted the job, and cannot be changed"))
    }

    pub(super) async fn guard_workload_submitter(
        &self,
        review: &Review,
    ) -> Result<Option<FieldError>, Denial> {
        let claimed = submitter_of(&review.object);
        let is_allowed = match &review.old_object {
            Some(old) => claimed == submitter_of(old),
            None => {
                claimed.is_none_or(|name| name == review.user.username)
                    || self.is_trusted(review)
                    || self.is_controller(review, &[]).await?
            }
        };
        Ok((!is_allowed).then(|| refusal("it cannot be changed, nor name another user")))
    }

    fn needs_submitter(&self, review: &Review) -> bool {
        self.settings.extras.records_history || self.manager.view().tells_users_apart(&review.namespace)
    }

    fn is_queued(&self, object: &Value) -> bool {
        match object["kind"] == POD.kind.as_str() {
            true => has_label(object, MANAGED_LABEL),
            false => has_label(object, QUEUE_LABEL) || self.settings.manage_jobs_without_queue_name,
        }
    }

    fn is_trusted(&self, review: &Review) -> bool {
        self.settings.extras.trusted_submitters.contains(&review.user.username)
    }

    /// Returns true for a trusted account, a management cluster, and the controller of CronJobs.
    async fn may_pass_on(&self, review: &Review) -> Result<bool, Denial> {
        let is_of_cronjob =
            metadata(&review.object)?.controller().is_some_and(|it| CRONJOB.is(&it.api_version, &it.kind));
        Ok(self.is_trusted(review)
            || (has_label(&review.object, MULTIKUEUE_ORIGIN_LABEL)
                && self.is_controller(review, &[]).await?)
            || (is_of_cronjob
                && self.reviews_cronjobs().await?
                && self.is_controller(review, &[&CRONJOB]).await?))
    }

    async fn reviews_cronjobs(&self) -> Result<bool, Denial> {
        if let Some(known) = self.install_facts.get(CRONJOB_WEBHOOK) {
            return Ok(known);
        }
        let found =
            self.read(Verb::Get, &MUTATING, &Key::cluster(manifests::Verb::Mutate.configuration().1)).await?;
        let has_webhook = found
            .iter()
            .filter_map(|it| it["webhooks"].as_array())
            .flatten()
            .any(|it| it["name"] == CRONJOB_WEBHOOK);
        self.install_facts.put(CRONJOB_WEBHOOK, has_webhook, ASK_AGAIN_AFTER);
        Ok(has_webhook)
    }

    /// Anybody can name an owner, so only a controller's object takes its owner's submitter.
    async fn owners_submitter(&self, review: &Review) -> Result<Option<String>, Denial> {
        let (kinds, mut next) =
            (self.manager.view().kinds(), metadata(&review.object)?.controller().cloned());
        for depth in 0..MAX_OWNERS {
            let Some((kind, reference)) = next.take().and_then(|it| Some((known_kind(&it, &kinds)?, it)))
            else {
                break;
            };
            if depth == 0
                && !self.is_trusted(review)
                && (kind.plural.is_none() || !self.is_controller(review, &[&kind]).await?)
            {
                break;
            }
            let owner =
                self.read(Verb::GetMetadata, &kind, &Key::new(&review.namespace, &reference.name)).await?;
            let Some(owner) = owner.filter(|it| it["metadata"]["uid"] == reference.uid.as_str()) else {
                break;
            };
            // No webhook guards the annotations of a ReplicaSet.
            let is_guarded = kinds.find(&kind.api_version, &kind.kind).is_some()
                || ServingKind::enabled(&self.settings).any(|it| it.resource() == kind);
            if let Some(submitter) = submitter_of(&owner).filter(|_| is_guarded) {
                return Ok(Some(submitter.to_owned()));
            }
            next = metadata(&owner)?.controller().cloned();
        }
        Ok(None)
    }
}

fn refusal(cause: &str) -> FieldError {
    FieldError::forbidden(Path::root("metadata.annotations").key(SUBMITTER), cause)
}
