//! Delete and delete-collection.

use std::sync::Arc;

use http::Response;
use serde_json::{Value, json};

use super::{Body, Call, reply};
use crate::admission::{Admission, Operation};
use crate::deletion::{Deleted, Deletion, Propagation};
use crate::error::{Error, Problems, Result, details};
use crate::json::Json;
use crate::schema::builtin;
use crate::schema::decode::decode;
use crate::store::Stored;

impl Call {
    pub(super) async fn delete(&mut self, body: &[u8]) -> Result<Response<Body>> {
        let options = self.delete_options(body)?;
        let deletion = read_deletion(&options)?;
        self.dry_run = deletion.dry_run;
        if self.name.is_empty() {
            return self.delete_collection(&options, deletion).await;
        }
        match self.delete_named(&options, deletion).await? {
            Deleted::Gone(last) if !self.endpoint.resource.behavior.delete_returns_object => {
                let mut details = details(&self.name, self.endpoint.group(), &self.endpoint.resource.plural);
                details.set(&["uid"], last.value.uid());
                let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
                Ok(reply(200, status.to_string()))
            }
            Deleted::Gone(object) | Deleted::Pending(object) => self.reply_with(200, &object).await,
        }
    }

    /// From the body if there is one, and otherwise from the query.
    fn delete_options(&self, body: &[u8]) -> Result<Value> {
        let schema = builtin::schema("DeleteOptions");
        let mut options = match body {
            [] => json!({
                "propagationPolicy": self.query.get("propagationPolicy"),
                "orphanDependents": self.number::<bool>("orphanDependents")?,
                "gracePeriodSeconds": self.number::<i64>("gracePeriodSeconds")?,
                "dryRun": self.query.get("dryRun").map(|mode| [mode]),
            }),
            _ => self.parse(body, &schema)?,
        };
        decode(&schema, &mut options).malformed.map_or(Ok(options), |why| Err(Error::bad_request(why)))
    }

    async fn delete_collection(&mut self, options: &Value, deletion: Deletion) -> Result<Response<Body>> {
        if &*self.endpoint.resource.name == "namespaces" {
            return Err(Error::method_not_allowed());
        }
        let filter = self.filter()?;
        let (revision, doomed) = {
            let state = self.sandbox.state();
            let objects = state.objects(&self.endpoint.resource.name, &self.namespace);
            (
                state.revision,
                objects.filter(|stored| filter.matches(&stored.value)).cloned().collect::<Vec<Arc<Stored>>>(),
            )
        };
        for stored in &doomed {
            self.name = stored.value.name().into();
            match self.delete_named(options, deletion).await {
                Err(error) if error.code != 404 => return Err(error),
                _ => {}
            }
        }
        self.reply_with_list(&doomed, json!({"resourceVersion": revision.to_string()})).await
    }

    async fn delete_named(&self, options: &Value, deletion: Deletion) -> Result<Deleted> {
        let resource = &self.endpoint.resource;
        if &*resource.name == "namespaces"
            && ["default", "kube-system", "kube-public"].contains(&self.name.as_str())
        {
            return Err(Error::forbidden(&self.endpoint, &self.name, "this namespace may not be deleted"));
        }
        let live = self.sandbox.present(&self.deletable(self.stored(), options)?, &self.endpoint).await?;
        let admission = Admission { call: self, operation: Operation::Delete, old: Some(&live) };
        admission.mutate(&mut Value::Null, &[]).await?;
        admission.validate(&Value::Null, &[]).await?;
        let mut state = self.sandbox.state();
        let stored = self.deletable(state.get(&resource.name, &self.key()).cloned(), options)?;
        // The real server loses this precondition when the propagation policy lifts the last finalizer.
        if !options["preconditions"]["resourceVersion"].is_null()
            && !stored.value.meta("finalizers").items().is_empty()
            && let Deleted::Gone(_) = state.delete(resource, &stored, Deletion { dry_run: true, ..deletion })
        {
            self.check_precondition(
                "ResourceVersion",
                &"".into(),
                stored.value.meta("resourceVersion").text(),
            )?;
        }
        let deleted = state.delete(resource, &stored, deletion);
        state.collect();
        Ok(deleted)
    }

    fn deletable(&self, stored: Option<Arc<Stored>>, options: &Value) -> Result<Arc<Stored>> {
        let stored = stored.ok_or_else(|| self.not_found())?;
        for (what, field) in [("UID", "uid"), ("ResourceVersion", "resourceVersion")] {
            self.check_precondition(what, &options["preconditions"][field], stored.value.meta(field).text())?;
        }
        Ok(stored)
    }
}

fn read_deletion(options: &Value) -> Result<Deletion> {
    let mut problems = Problems::default();
    options["dryRun"].items().iter().for_each(|mode| problems.one_of("dryRun", mode, &["All"]));
    let policy = &options["propagationPolicy"];
    let propagation = match (policy.as_str(), options["orphanDependents"].as_bool()) {
        (None, None) => None,
        (Some("Orphan"), None) | (None, Some(true)) => Some(Propagation::Orphan),
        (Some("Background"), None) | (None, Some(false)) => Some(Propagation::Background),
        (Some("Foreground"), None) => Some(Propagation::Foreground),
        _ => {
            problems.invalid(
                "propagationPolicy",
                policy,
                "must be Foreground, Background or Orphan, without orphanDependents",
            );
            None
        }
    };
    problems.check("meta.k8s.io", "DeleteOptions", "")?;
    Ok(Deletion {
        propagation,
        grace_seconds: options["gracePeriodSeconds"].as_i64(),
        dry_run: !options["dryRun"].is_null(),
    })
}
