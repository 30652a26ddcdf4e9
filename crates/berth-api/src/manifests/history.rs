//! Where an install keeps its history, and the webhook that learns who has created a CronJob.

use serde_json::{Value, json};

use super::webhooks::entry;
use super::{Verb, object};
use crate::annotations::SUBMITTER;
use crate::config::all_namespaces_but;

/// While the install has a webhook of this name, a tenant cannot write the submitter of a CronJob.
pub const CRONJOB_WEBHOOK: &str = "mcronjob.kb.io";
pub(super) const CLAIM: &str = "berth-history";
pub(super) const VOLUME_SIZE: &str = "10Gi";

pub enum History {
    /// SQLite, on a volume of the default StorageClass.
    Volume,
    /// The Secret has the password under the key `password`.
    Postgres { url: String, secret: Option<String> },
}

impl History {
    pub(super) fn claim(namespace: &str) -> Value {
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": VOLUME_SIZE}}});
        let mut claim = object("v1", "PersistentVolumeClaim", Some(namespace), CLAIM, json!({"spec": spec}));
        claim["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        claim
    }

    /// Returns the object that the Deployment then needs.
    pub(super) fn add_to(&self, deployment: &mut Value, namespace: &str) -> Option<Value> {
        let push = |list: &mut Value, item: Value| {
            list.as_array_mut().into_iter().for_each(|it| it.push(item.clone()))
        };
        let pod = &mut deployment["spec"]["template"]["spec"];
        if let Self::Postgres { url, secret } = self {
            push(&mut pod["containers"][0]["args"], format!("--history={url}").into());
            if let Some(secret) = secret {
                let source = json!({"secretKeyRef": {"name": secret, "key": "password"}});
                pod["containers"][0]["env"] = json!([{"name": "PGPASSWORD", "valueFrom": source}]);
            }
            return None;
        }
        push(&mut pod["containers"][0]["args"], "--history=sqlite:/history/berth.db".into());
        push(&mut pod["containers"][0]["volumeMounts"], json!({"name": "history", "mountPath": "/history"}));
        push(&mut pod["volumes"], json!({"name": "history", "persistentVolumeClaim": {"claimName": CLAIM}}));
        pod["securityContext"]["fsGroup"] = pod["securityContext"]["runAsUser"].clone();
        // The volume has one user at a time. Unlike `Recreate`, this can be applied over a rolling Deployment.
        deployment["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}});
        Some(Self::claim(namespace))
    }
}

/// In an outage, only a CronJob that names a submitter is refused.
pub(super) fn cronjob_webhooks(namespace: &str) -> [Value; 2] {
    let names = |at: &str| {
        format!(
            "(has({at}.metadata) && has({at}.metadata.annotations) && '{SUBMITTER}' in {at}.metadata.annotations)"
        )
    };
    let marked = format!("({} || {})", names("object"), names("object.spec.jobTemplate"));
    let rule = json!({"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["cronjobs"]});
    [("", "Fail", ""), ("unmarked.", "Ignore", "!")].map(|(prefix, policy, negation)| {
        let mut webhook =
            entry(&format!("{prefix}{CRONJOB_WEBHOOK}"), namespace, &Verb::Mutate.described_path(), &rule);
        webhook["failurePolicy"] = policy.into();
        webhook["namespaceSelector"] = json!(all_namespaces_but(namespace));
        webhook["matchConditions"] = json!([{"name": "marked", "expression": format!("{negation}{marked}")}]);
        webhook
    })
}
