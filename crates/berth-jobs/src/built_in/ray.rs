//! What KubeRay adds to the pods that a RayCluster, RayJob or RayService spells out.

use std::borrow::Cow;

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::{Quantity, SmolStr, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::companion::Companion;
use crate::directives::Directives;
use crate::json;
use crate::kind::{Elastic, JobKind, Reading, Shape, grant_template, restore_templates, template_fields};
use crate::run::Grant;
use crate::slot::{MOST_POD_SETS, Place, Slot};

const SUBMITTER: &str = "/spec/submitterPodTemplate";
const HEAD_IMAGE: &str = "/spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/image";
/// The Job that cleans up Redis after a fault-tolerant cluster runs on the head's quota.
const CLEANUP_REQUESTS: [(&str, Quantity); 2] =
    [("cpu", Quantity::from_milli(200)), ("memory", Quantity::from_units_binary(256 << 20))];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ray {
    Cluster,
    Job,
    Service,
}

impl Ray {
    fn cluster_pointer(self) -> &'static str {
        match self {
            Self::Cluster => "/spec",
            Self::Job => "/spec/rayClusterSpec",
            Self::Service => "/spec/rayClusterConfig",
        }
    }

    fn cluster(self, job: &Value) -> &Value {
        job.pointer(self.cluster_pointer()).unwrap_or(&Value::Null)
    }

    fn autoscales(self, job: &Value) -> bool {
        self.cluster(job)["enableInTreeAutoscaling"] == true
    }

    fn tolerates_faults(self, it: Reading) -> bool {
        it.annotation("ray.io/ft-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
            || !self.cluster(it.job)["gcsFaultToleranceOptions"].is_null()
    }

    fn submission_mode(self, job: &Value) -> Option<&str> {
        (self == Self::Job).then(|| job["spec"]["submissionMode"].as_str().unwrap_or("K8sJobMode"))
    }

    fn complete_head(self, it: Reading, head: &mut Cow<Value>) {
        if self.tolerates_faults(it) {
            for (resource, least) in CLEANUP_REQUESTS {
                // A limit with no request is the request too.
                let resources = &head["spec"]["containers"][0]["resources"];
                let asked = ["requests", "limits"]
                    .iter()
                    .find_map(|list| Quantity::deserialize(&resources[list][resource]).ok());
                if asked.is_none_or(|asked| asked.nanos() < least.nanos()) {
                    json::set(
                        head.to_mut(),
                        &format!("/spec/containers/0/resources/requests/{resource}"),
                        json!(least),
                    );
                }
            }
        }
        if self.autoscales(it.job) {
            let amounts = json!({"cpu": "500m", "memory": "512Mi"});
            let resources = match &self.cluster(it.job)["autoscalerOptions"]["resources"] {
                Value::Null => json!({"requests": amounts, "limits": amounts}),
                given => given.clone(),
            };
            json::push(
                head.to_mut(),
                "/spec/containers",
                json!({"name": "autoscaler", "resources": resources}),
            );
        }
        if self.submission_mode(it.job) == Some("SidecarMode") {
            json::push(head.to_mut(), "/spec/containers", submitter_container());
        }
    }
}

fn submitter_container() -> Value {
    let resources =
        json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    json!({"name": "ray-job-submitter", "resources": resources})
}

fn default_submitter(job: &Value) -> Value {
    let mut container = submitter_container();
    if let Some(image) = job.pointer(HEAD_IMAGE) {
        container["image"] = image.clone();
    }
    json!({"spec": {"containers": [container], "restartPolicy": "Never"}})
}

/// The autoscaler resizes the RayCluster, and not the object that it was made from.
fn follow_live_cluster(slots: &mut [Slot], cluster: &Value) -> Result<(), FieldError> {
    for group in json::items(&cluster["spec"]["workerGroupSpecs"]) {
        let name = group["groupName"].as_str().unwrap_or_default().to_lowercase();
        let fault = |cause| {
            FieldError::malformed("status", format!("the RayCluster's worker group {name:?} {cause}"))
        };
        let slot = slots
            .iter_mut()
            .find(|slot| slot.place.name == name)
            .ok_or_else(|| fault("is not in this spec"))?;
        if let Some(replicas) = group["replicas"].as_u64() {
            let pods = replicas.saturating_mul(group["numOfHosts"].as_u64().unwrap_or(1).max(1));
            slot.count = pods.try_into().map_err(|_| fault("has too many pods"))?;
        }
    }
    Ok(())
}

impl Shape for Ray {
    fn slots<'a>(&self, it: Reading<'a>) -> Result<Vec<Slot<'a>>, FieldError> {
        let mut slots = it.kind.rules.slots(it.job)?;
        if let Some(head) = slots.first_mut().filter(|head| head.has_containers()) {
            self.complete_head(it, &mut head.template);
        }
        if let Some(cluster) = it.companion.filter(|_| self.autoscales(it.job)) {
            follow_live_cluster(&mut slots, cluster)?;
        }
        if self.submission_mode(it.job) == Some("K8sJobMode") {
            let given = json::template(it.job, SUBMITTER).map(Cow::Borrowed);
            slots.push(Slot::new(
                "submitter",
                SUBMITTER,
                given.unwrap_or_else(|_| Cow::Owned(default_submitter(it.job))),
                1,
            ));
        }
        Ok(slots)
    }

    fn validate(&self, it: Reading, _: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        let (mut errors, path) = (it.kind.rules.refusals(it.job), json::path(self.cluster_pointer()));
        let (groups, groups_path) =
            (&self.cluster(it.job)["workerGroupSpecs"], path.child("workerGroupSpecs"));
        let mut refuse_autoscaling = |cause: &str| {
            errors.push(FieldError::invalid(path.child("enableInTreeAutoscaling"), true, cause))
        };
        if self.autoscales(it.job) && !it.is_elastic() {
            refuse_autoscaling(&format!(
                "a queued job can autoscale only if it is annotated {}=true",
                keys::ELASTIC_JOB
            ));
        } else if self.autoscales(it.job)
            && *self == Self::Cluster
            && it.job["spec"]["managedBy"] == keys::MULTIKUEUE_CONTROLLER
        {
            refuse_autoscaling("a RayCluster cannot autoscale under MultiKueue");
        }
        let others = 1 + usize::from(self.submission_mode(it.job) == Some("K8sJobMode"));
        if json::items(groups).count() + others > MOST_POD_SETS {
            errors.push(FieldError::too_many(
                &groups_path,
                json::items(groups).count(),
                MOST_POD_SETS - others,
            ));
        }
        for (index, _) in json::items(groups).enumerate().filter(|(_, group)| group["groupName"] == "head") {
            errors.push(FieldError::forbidden(
                groups_path.index(index).child("groupName"),
                "is the name of the head's pod set",
            ));
        }
        if it.is_elastic() && it.kind.habits.elastic == Elastic::Gated {
            let is_gated = |slot: &Slot| {
                json::items(&slot.template["spec"]["schedulingGates"])
                    .any(|gate| gate["name"] == keys::ELASTIC_JOB_GATE)
            };
            errors.extend(it.slots().unwrap_or_default().iter().filter(|slot| !is_gated(slot)).map(|slot| {
                let path = json::path(&slot.place.pointer).child("spec.schedulingGates");
                FieldError::required(
                    path,
                    format!("an elastic job needs the gate {}", keys::ELASTIC_JOB_GATE),
                )
            }));
        }
        Ok(errors)
    }

    /// A RayService that is being deleted keeps its Workload for the Job that cleans up Redis.
    fn is_ignored(&self, it: Reading) -> bool {
        let cleans_up = *self == Self::Service
            && it.gates.enabled(Gate::DeferRayServiceFinalizationForRedisCleanup)
            && !it.job["metadata"]["deletionTimestamp"].is_null()
            && self.tolerates_faults(it);
        cleans_up || it.kind.rules.ignores(it.job)
    }

    fn companion(&self, it: Reading) -> Option<(Companion, SmolStr)> {
        let status = match self {
            Self::Cluster => return None,
            Self::Job => &it.job["status"],
            Self::Service => &it.job["status"]["activeServiceStatus"],
        };
        let name = status["rayClusterName"].as_str().filter(|name| !name.is_empty() && it.is_elastic())?;
        Some((Companion::RayCluster, name.into()))
    }

    fn elastic_annotations(&self, it: Reading, slots: &[Slot]) -> Vec<(&'static str, String)> {
        if *self == Self::Cluster {
            return Vec::new();
        }
        // Spelt as Kueue spells it, or each would rewrite the other's.
        let size = |slot: &Slot| format!(r#"{{"name":{},"count":{}}}"#, json!(slot.place.name), slot.count);
        let sizes = format!("[{}]", slots.iter().map(size).collect::<Vec<_>>().join(","));
        let generation = it.companion.and_then(|cluster| cluster["metadata"]["generation"].as_i64());
        let generation = generation.map(|number| number.to_string()).unwrap_or_default();
        vec![(keys::RAYCLUSTER_POD_SET_REPLICA_SIZES, sizes), (keys::RAYCLUSTER_GENERATION, generation)]
    }

    fn edited_fields(&self, places: &[Place]) -> Vec<String> {
        let own = [HEAD_IMAGE, SUBMITTER].into_iter().filter(|_| *self == Self::Job).map(str::to_owned);
        template_fields(places).into_iter().chain(own).collect()
    }

    fn grant(&self, job: &mut Value, place: &Place, grant: &Grant) -> Result<(), String> {
        if place.pointer == SUBMITTER && json::template(job, SUBMITTER).is_err() {
            let template = default_submitter(job);
            json::set(job, SUBMITTER, template);
        }
        grant_template(job, place, grant)
    }

    fn restore(&self, kind: &JobKind, job: &mut Value, places: &[Place], original: &[Directives]) {
        let before = job.pointer(SUBMITTER).cloned();
        restore_templates(kind, job, places, original);
        if job
            .pointer(SUBMITTER)
            .is_some_and(|now| Some(now) != before.as_ref() && *now == default_submitter(job))
        {
            json::remove(job, SUBMITTER);
        }
    }
}
