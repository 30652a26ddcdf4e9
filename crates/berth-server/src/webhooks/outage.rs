//! Tells the policy of Berth's own install that an object was left unqueued on purpose, and not in an outage.

use std::time::Duration;

use berth_api::annotations::REVIEWED;
use berth_api::keys::QUEUE_LABEL;
use berth_api::manifests::{OUTAGE_POLICY_LABEL, Verb as WebhookVerb};
use berth_api::resource::Key;
use berth_control::Verb;
use serde_json::{Value, json};

use super::Webhooks;
use super::review::Review;
use crate::certificates::MUTATING;

pub(super) const ASK_AGAIN_AFTER: Duration = Duration::from_secs(5);

impl Webhooks {
    /// `changed` and the result are the object as it should be stored, or `None` to leave it unchanged.
    pub(super) async fn mark_reviewed(&self, review: &Review, changed: Option<Value>) -> Option<Value> {
        let object = changed.as_ref().unwrap_or(&review.object);
        let would_be_denied = review.old_object.is_none()
            && object["metadata"]["labels"][QUEUE_LABEL].is_null()
            && self.manager.view().has_default_queue(&review.namespace);
        if !(would_be_denied && self.has_outage_policy().await) {
            return changed;
        }
        let mut object = changed.unwrap_or_else(|| review.object.clone());
        json_patch::merge(&mut object, &json!({"metadata": {"annotations": {REVIEWED: "true"}}}));
        Some(object)
    }

    /// Returns true if in doubt, since a needless mark does no harm.
    async fn has_outage_policy(&self) -> bool {
        let (_, name) = WebhookVerb::Mutate.configuration();
        if let Some(known) = self.install_facts.get(name) {
            return known;
        }
        let Ok(found) = self.read(Verb::GetMetadata, &MUTATING, &Key::cluster(name)).await else {
            return true;
        };
        let has_policy = found.is_some_and(|it| it["metadata"]["labels"][OUTAGE_POLICY_LABEL] == "true");
        self.install_facts.put(name, has_policy, ASK_AGAIN_AFTER);
        has_policy
    }
}
