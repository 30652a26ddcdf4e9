//! One pair of webhooks serves every kind that an administrator has described.

use berth_api::manifests::Verb;
use serde_json::Value;

use super::Webhooks;
use super::review::{Denial, Review};

impl Webhooks {
    pub(super) async fn admit_described(&self, verb: Verb, review: &Review) -> Result<Option<Value>, Denial> {
        self.await_view().await?;
        let (kinds, object) = (self.manager.view().kinds(), &review.object);
        let [api_version, name] =
            ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default());
        let errors = match (verb, kinds.find(api_version, name)) {
            (Verb::Mutate, None) if super::submitter::CRONJOB.is(api_version, name) => {
                return self.record_on_cronjob(review).await.map(Some);
            }
            (Verb::Mutate, None) => return Ok(None),
            (Verb::Mutate, Some(kind)) => {
                let (context, mut object) = (self.webhook_context(review).await?, object.clone());
                berth_jobs::apply_defaults(kind, &mut object, context, &kinds)?;
                return self.record_submitter(review, Some(object)).await;
            }
            (Verb::Validate, Some(kind)) => self
                .validate_as(kind, review)
                .await?
                .into_iter()
                .chain(self.guard_submitter(review))
                .collect(),
            (Verb::Validate, None) => berth_jobs::validate_undescribed(object, review.old_object.as_ref()),
        };
        if errors.is_empty() { Ok(None) } else { Err(Denial::invalid(&errors)) }
    }
}
