//! One object of a scene: what it comes to be, and what a user or a controller does to it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{PATIENCE, Scene};
use crate::fixtures::With;
use crate::{Api, Patch};

const POLL: Duration = Duration::from_millis(25);

/// Expectations wait until they hold, and return the object as it was then.
pub struct Subject<'a> {
    scene: &'a Scene,
    like: Value,
    controller: Option<String>,
}

impl<'a> Subject<'a> {
    pub(super) fn named(scene: &'a Scene, like: Value) -> Self {
        Self { scene, like, controller: None }
    }

    pub(super) fn controlled_by(scene: &'a Scene, like: Value, controller: &str) -> Self {
        Self { scene, like, controller: Some(controller.to_owned()) }
    }

    /// The object as it is now; null if there is none.
    pub async fn now(&self) -> Value {
        let api = &self.scene.api;
        let found = match &self.controller {
            None => api.get(&self.like).await,
            Some(name) => api.list(&self.like).await.map(|all| {
                all.into_iter()
                    .find(|it| it["metadata"]["ownerReferences"][0]["name"] == *name)
                    .unwrap_or_default()
            }),
        };
        match found {
            Ok(object) => object,
            Err(error) if error.code == 404 => Value::Null,
            Err(error) => panic!("cannot read {}: {error}", self.like),
        }
    }

    /// `holds` is given null while there is no such object.
    pub async fn until(&self, expected: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let object = self.now().await;
            if holds(&object) {
                return object;
            }
            if Instant::now() > deadline {
                let name = self.controller.as_deref().or(self.like["metadata"]["name"].as_str());
                let (kind, log) = (&self.like["kind"], self.scene.log());
                let object = object.with(json!({"metadata": {"managedFields": null}}));
                panic!("{kind} {name:?}: expected {expected}, but it is {object}\n{log}");
            }
            sleep(POLL).await;
        }
    }

    pub async fn exists(&self) -> Value {
        self.until("it to exist", Value::is_object).await
    }

    pub async fn is_gone(&self) {
        self.until("it to be gone", Value::is_null).await;
    }

    /// Has a condition such as `Admitted=True` or, with its reason, `Evicted=True/Preempted`.
    /// Returns that condition.
    pub async fn is(&self, expected: &str) -> Value {
        let find = |object: &Value| {
            let mut conditions = object["status"]["conditions"].as_array()?.iter();
            let found = conditions.find(|condition| {
                let [kind, status, reason] =
                    ["type", "status", "reason"].map(|field| condition[field].as_str().unwrap_or_default());
                [format!("{kind}={status}"), format!("{kind}={status}/{reason}")]
                    .iter()
                    .any(|it| it == expected)
            });
            found.cloned()
        };
        find(&self.until(expected, |object| find(object).is_some()).await).unwrap_or_default()
    }

    /// Has `expected` at a JSON pointer. Null stands for an absent field.
    pub async fn has(&self, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        let holds = |object: &Value| {
            object.is_object() && *object.pointer(pointer).unwrap_or(&Value::Null) == expected
        };
        self.until(&format!("{expected} at {pointer}"), holds).await
    }

    /// Sends a merge patch.
    pub async fn patch(&self, fields: Value) {
        self.send(&self.scene.api, fields).await;
    }

    pub async fn patch_status(&self, fields: Value) {
        self.send(&self.scene.api.status(), json!({"status": fields})).await;
    }

    async fn send(&self, api: &Api, fields: Value) {
        let patched = api.patch(&self.exists().await, Patch::Merge(fields.clone())).await;
        patched.unwrap_or_else(|error| panic!("cannot patch {} with {fields}: {error}", self.like));
    }

    pub async fn delete(&self) {
        self.scene.api.delete(&self.exists().await).await.expect("cannot delete");
    }
}

/// For a Job: the part of its controller.
impl Subject<'_> {
    /// Waits until it is started, and reports all its pods as ready.
    pub async fn runs(&self) -> Value {
        let job = self.has("/spec/suspend", false).await;
        let (pods, start) = (&job["spec"]["parallelism"], &job["metadata"]["creationTimestamp"]);
        self.patch_status(json!({"active": pods, "ready": pods, "startTime": start})).await;
        job
    }

    /// Waits until it is suspended, and reports that its pods are gone.
    pub async fn stops(&self) {
        self.has("/spec/suspend", true).await;
        self.patch_status(json!({"active": 0, "ready": 0})).await;
    }

    pub async fn completes(&self) {
        self.completes_at(&self.exists().await["metadata"]["creationTimestamp"]).await;
    }

    /// Like [`Self::completes`], with that completion time.
    pub async fn completes_at(&self, end: &Value) {
        let job = self.exists().await;
        let (pods, time) = (&job["spec"]["completions"], &job["metadata"]["creationTimestamp"]);
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"active": 0, "ready": 0, "succeeded": pods, "conditions": conditions,
            "startTime": time, "completionTime": end});
        self.patch_status(status).await;
    }
}
