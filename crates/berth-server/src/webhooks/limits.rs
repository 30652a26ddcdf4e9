//! Holds jobs to their queue's limits at once, and warns of annotations that would have no effect.
//!
//! The manager checks the same limits on each Workload. So this need not know every kind's templates, and leaves alone
//! what a controller creates, since no user would see the refusal.

use std::time::Duration;

use berth_api::annotations::{self, EXTENSION};
use berth_api::field::{FieldError, Path};
use berth_api::keys::{MAX_EXEC_TIME_LABEL, PRIORITY_CLASS_LABEL, QUEUE_LABEL};
use berth_api::resource::Key;
use berth_api::{GROUP, Kind};
use berth_control::Source;
use serde_json::{Value, json};

use super::Webhooks;
use super::review::{Denial, Review, metadata};

/// A warning is not worth a slow write.
const WARNING_TIMEOUT: Duration = Duration::from_secs(1);
const SERVING_KINDS: [&str; 4] = ["Deployment", "LeaderWorkerSet", "RayService", "StatefulSet"];
const POD_CLASS_FIELDS: [&str; 2] = ["spec.priorityClassName", "spec.template.spec.priorityClassName"];

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str().filter(|value| !value.is_empty())
}

impl Webhooks {
    /// An edit is checked only for what it changes, so that a new limit blocks no other edit.
    pub(super) async fn guard_limits(&self, review: &Review) -> Result<Vec<FieldError>, Denial> {
        let (new, old) = (&review.object, review.old_object.as_ref());
        let Some(queue) = label(new, QUEUE_LABEL) else { return Ok(Vec::new()) };
        let is_entering = old.is_none_or(|old| label(old, QUEUE_LABEL) != Some(queue));
        let changed =
            |key| label(new, key).filter(|it| is_entering || old.and_then(|old| label(old, key)) != Some(it));
        let (view, labels) = (self.manager.view(), Path::root("metadata.labels"));
        let limits = view.limits(&Key::new(&review.namespace, queue));
        if limits == Default::default() || (is_entering && metadata(new)?.controller().is_some()) {
            return Ok(Vec::new());
        }
        let mut verdicts = Vec::new();
        let is_batch = !SERVING_KINDS.iter().any(|kind| new["kind"] == *kind);
        if let Some(seconds) =
            changed(MAX_EXEC_TIME_LABEL).and_then(|it| it.parse().ok()).filter(|_| is_batch)
        {
            verdicts.push((labels.key(MAX_EXEC_TIME_LABEL), limits.check_time(seconds)));
        }
        if let Some(class) = changed(PRIORITY_CLASS_LABEL).filter(|name| *name != "default") {
            verdicts.push((labels.key(PRIORITY_CLASS_LABEL), limits.check_class(class)));
        }
        for field in
            POD_CLASS_FIELDS.into_iter().filter(|_| is_entering && label(new, PRIORITY_CLASS_LABEL).is_none())
        {
            let class = field.split('.').fold(new, |value, name| &value[name]).as_str();
            let class = class.filter(|name| !name.is_empty() && !view.is_default_pod_class(name));
            verdicts.extend(class.map(|class| (Path::root(field), limits.check_class(class))));
        }
        let errors = verdicts
            .into_iter()
            .filter_map(|(path, verdict)| Some(FieldError::forbidden(path, verdict.err()?)));
        let errors: Vec<_> = errors.collect();
        Ok(if errors.is_empty() || self.is_in_scope(&review.namespace).await? { errors } else { Vec::new() })
    }

    /// The right to edit a Workload is not enough to lengthen its time limit.
    pub(super) async fn guard_extension(&self, review: &Review) -> Result<Option<FieldError>, Denial> {
        let extension = |object: &Value| object["metadata"]["annotations"][EXTENSION].clone();
        if extension(&review.object) == review.old_object.as_ref().map(extension).unwrap_or_default() {
            return Ok(None);
        }
        let right = json!({"verb": "patch", "group": GROUP, "resource": "clusterqueues"});
        let cause = "only an administrator, who may patch ClusterQueues, may extend a time limit";
        let may_extend = self.is_controller(review, &[]).await? || self.has_right(review, right).await?;
        Ok((!may_extend)
            .then(|| FieldError::forbidden(Path::root("metadata.annotations").key(EXTENSION), cause)))
    }

    pub(super) async fn warnings(&self, kind: Kind, review: &Review) -> Vec<String> {
        let source = match kind {
            Kind::ClusterQueue => Source::ClusterQueue,
            Kind::Cohort => Source::Cohort,
            Kind::ResourceFlavor => Source::Flavor,
            _ => return Vec::new(),
        };
        let parts = |object: &Value| (object["metadata"]["annotations"].clone(), object["spec"].clone());
        let has_settings = metadata(&review.object)
            .is_ok_and(|it| annotations::may_name_others(kind.as_str(), &it.annotations));
        if !has_settings || review.old_object.as_ref().map(parts) == Some(parts(&review.object)) {
            return Vec::new();
        }
        let object = review.object.clone();
        let asking = async {
            self.manager.view_loaded().await;
            self.manager.ask(move |control| control.dangling_references(source, &object)).await
        };
        let faults = tokio::time::timeout(WARNING_TIMEOUT, asking).await.ok().flatten();
        faults.into_iter().flatten().map(|fault| fault.to_string()).collect()
    }
}
