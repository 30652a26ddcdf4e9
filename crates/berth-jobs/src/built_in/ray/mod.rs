//! RayCluster, RayJob and RayService.

mod pods;
mod progress;
mod worker_size;

use berth_api::field::FieldError;
use berth_api::gates::Gate;
use berth_api::{KueueVersion, SmolStr, keys};
use serde_json::{Value, json};

use self::pods::default_submitter;
pub(super) use self::pods::worker_count;
pub use self::worker_size::{changes_reflected_size, reflected_size};
use crate::dependency::Dependency;
use crate::job::Progress;
use crate::job_pod_set::{JobPodSet, MAX_POD_SETS, PodSetLocation};
use crate::json;
use crate::kind::{
    Adapter, Children, Elastic, JobInput, JobKind, Quirks, StuckStatus, grant_template, restore_templates,
    template_fields,
};
use crate::pod_set_info::PodSetInfo;
use crate::run::Grant;

const SUBMITTER: &str = "/spec/submitterPodTemplate";
const HEAD_IMAGE: &str = "/spec/rayClusterSpec/headGroupSpec/template/spec/containers/0/image";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ray {
    Cluster,
    Job,
    Service,
}

impl Ray {
    pub(super) fn quirks(self) -> Quirks {
        let owner = Quirks { dependencies: &[Dependency::RayCluster], ..Quirks::default() };
        match self {
            Self::Cluster => Quirks { elastic: Elastic::Gated, ..Quirks::default() },
            Self::Service => {
                Quirks { elastic: Elastic::Gated, children: Children::IgnoreSuspension, ..owner }
            }
            Self::Job => {
                // An interactive job waits for its ID with its cluster up.
                let waiting = StuckStatus {
                    pointer: "/status/jobDeploymentStatus",
                    stuck: "Waiting",
                    stopping: "Suspending",
                };
                Quirks {
                    elastic: Elastic::ThroughChild,
                    children: Children::OutliveOwner,
                    stuck_status: Some(waiting),
                    ..owner
                }
            }
        }
    }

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

    fn tolerates_faults(self, it: JobInput) -> bool {
        it.annotation("ray.io/ft-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
            || !self.cluster(it.job)["gcsFaultToleranceOptions"].is_null()
    }

    fn submission_mode(self, job: &Value) -> Option<&str> {
        (self == Self::Job).then(|| job["spec"]["submissionMode"].as_str().unwrap_or("K8sJobMode"))
    }
}

/// Returns the fields of a RayCluster that its RayJob or RayService depends on.
pub(crate) fn relevant_cluster_fields(cluster: &Value) -> Value {
    let groups = json::items(&cluster["spec"]["workerGroupSpecs"]).map(pods::size_of_group);
    json!({
        "metadata": {"generation": cluster["metadata"]["generation"]},
        "spec": {"workerGroupSpecs": groups.collect::<Value>()},
        "status": progress::relevant_fields(&cluster["status"]),
    })
}

impl Adapter for Ray {
    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        pods::job_pod_sets(*self, it)
    }

    fn progress(&self, it: JobInput, _: &[JobPodSet]) -> Result<Progress, FieldError> {
        match self {
            Self::Cluster => progress::of_cluster(it, &it.job["status"]),
            Self::Job => progress::of_job(it),
            Self::Service => progress::of_service(it),
        }
    }

    fn validate(&self, it: JobInput, old: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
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
        } else if self.scales_on_worker(it.job, it.gates) {
            let is_resized = old.is_some_and(|old| self.changes_replicas(it.job, old));
            let cause = "the autoscaler on its worker cluster sets the replicas while it runs";
            errors.extend(is_resized.then(|| FieldError::forbidden(&groups_path, cause)));
        } else if self.autoscales(it.job) && it.job["spec"]["managedBy"] == keys::MULTIKUEUE_CONTROLLER {
            refuse_autoscaling(&format!("a {} cannot autoscale under MultiKueue", it.kind.resource.kind));
        }
        let has_hosts =
            |(_, group): &(usize, &Value)| it.grows_in_part() && group["numOfHosts"].as_i64() > Some(1);
        errors.extend(json::items(groups).enumerate().filter(has_hosts).map(|(index, _)| {
            let cause =
                "must be 1 for a job that grows in part, or a replica could get only some of its hosts";
            FieldError::forbidden(groups_path.index(index).child("numOfHosts"), cause)
        }));
        if *self == Self::Service
            && it.gates.enabled(Gate::RayServiceValidateUpgradeStrategy)
            && !it.is_elastic()
            && it.job["spec"]["upgradeStrategy"]["type"] != "None"
        {
            let cause = format!(
                "must be None unless it is annotated {}=true, since an upgrade runs a second cluster without quota",
                keys::ELASTIC_JOB
            );
            errors.push(FieldError::forbidden("spec.upgradeStrategy.type", cause));
        }
        let others = 1 + usize::from(self.submission_mode(it.job) == Some("K8sJobMode"));
        if json::items(groups).count() + others > MAX_POD_SETS {
            errors.push(FieldError::too_many(
                &groups_path,
                json::items(groups).count(),
                MAX_POD_SETS - others,
            ));
        }
        for (index, _) in json::items(groups).enumerate().filter(|(_, group)| group["groupName"] == "head") {
            errors.push(FieldError::forbidden(
                groups_path.index(index).child("groupName"),
                "is the name of the head's pod set",
            ));
        }
        if it.is_elastic() && it.kind.quirks.elastic == Elastic::Gated {
            let is_gated = |job_pod_set: &JobPodSet| {
                json::items(&job_pod_set.template["spec"]["schedulingGates"])
                    .any(|gate| gate["name"] == keys::ELASTIC_JOB_GATE)
            };
            errors.extend(
                it.job_pod_sets()
                    .unwrap_or_default()
                    .iter()
                    .filter(|job_pod_set| !is_gated(job_pod_set))
                    .map(|job_pod_set| {
                        let path = json::path(&job_pod_set.place.pointer).child("spec.schedulingGates");
                        FieldError::required(
                            path,
                            format!("an elastic job needs the gate {}", keys::ELASTIC_JOB_GATE),
                        )
                    }),
            );
        }
        Ok(errors)
    }

    /// A RayService that is being deleted keeps its Workload for the Job that cleans up Redis.
    fn is_ignored(&self, it: JobInput) -> bool {
        let cleans_up = *self == Self::Service
            && (it.gates.enabled(Gate::DeferRayServiceFinalizationForRedisCleanup)
                || it.gates.version() >= KueueVersion::V0_20)
            && !it.job["metadata"]["deletionTimestamp"].is_null()
            && self.tolerates_faults(it);
        cleans_up || it.kind.rules.ignores(it.job)
    }

    fn dependency(&self, it: JobInput) -> Option<(Dependency, SmolStr)> {
        let name = match self {
            Self::Cluster => None,
            Self::Job => progress::cluster_of_job(it),
            Self::Service => progress::cluster_of_service(it),
        }?;
        Some((Dependency::RayCluster, name.into()))
    }

    fn elastic_annotations(&self, it: JobInput, job_pod_sets: &[JobPodSet]) -> Vec<(&'static str, String)> {
        if self.scales_on_worker(it.job, it.gates) {
            return self.forget_worker(it.job).into_iter().collect();
        }
        if *self == Self::Cluster {
            return Vec::new();
        }
        // The text must equal Kueue's, or each manager would rewrite the other's annotation.
        let size = |job_pod_set: &JobPodSet| {
            format!(r#"{{"name":{},"count":{}}}"#, json!(job_pod_set.place.name), job_pod_set.count)
        };
        let sizes = format!("[{}]", job_pod_sets.iter().map(size).collect::<Vec<_>>().join(","));
        let generation = it.dependency.and_then(|cluster| cluster["metadata"]["generation"].as_i64());
        let generation = generation.map(|number| number.to_string()).unwrap_or_default();
        vec![(keys::RAYCLUSTER_POD_SET_REPLICA_SIZES, sizes), (keys::RAYCLUSTER_GENERATION, generation)]
    }

    fn edited_fields(&self, places: &[PodSetLocation]) -> Vec<String> {
        let own = [HEAD_IMAGE, SUBMITTER].into_iter().filter(|_| *self == Self::Job).map(str::to_owned);
        template_fields(places).into_iter().chain(own).collect()
    }

    fn grant(&self, job: &mut Value, place: &PodSetLocation, grant: &Grant) -> Result<(), String> {
        if place.pointer == SUBMITTER && json::template(job, SUBMITTER).is_err() {
            let template = default_submitter(job);
            json::set(job, SUBMITTER, template);
        }
        grant_template(job, place, grant)
    }

    fn restore(&self, kind: &JobKind, job: &mut Value, places: &[PodSetLocation], original: &[PodSetInfo]) {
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
