//! Where MPIJob and TFJob depart from the description that they share with Kubeflow's other kinds.

use berth_api::field::FieldError;
use berth_api::gates::{Gate, Gates};
use berth_api::keys;
use serde_json::Value;

use crate::job::prebuilt_name;
use crate::job_pod_set::JobPodSet;
use crate::json;
use crate::kind::{Adapter, JobInput};

const CLEAN_POD_POLICY: &str = "/spec/runPolicy/cleanPodPolicy";

/// MPI's workers and TensorFlow's parameter servers never exit, and by default the operator leaves them running
/// when the job ends. They would hold its quota until someone deleted it.
fn end_pods_with_job(job: &mut Value) {
    if json::at(job, CLEAN_POD_POLICY).is_none_or(Value::is_null) {
        json::set(job, CLEAN_POD_POLICY, "Running".into());
    }
}

#[derive(Debug)]
pub(super) struct Mpi;

impl Adapter for Mpi {
    /// Only a new job is defaulted, so a `kubectl replace` would drop the offset of its ranks.
    fn validate(&self, it: JobInput, old: Option<&Value>) -> Result<Vec<FieldError>, FieldError> {
        const ANNOTATIONS: &str = "/spec/mpiReplicaSpecs/Worker/template/metadata/annotations";
        let mut errors = it.kind.rules.refusals(it.job);
        let offset =
            |job: &Value| job.pointer(&json::pointer_to(ANNOTATIONS, keys::POD_INDEX_OFFSET)).cloned();
        let mut defaulted = it.job.clone();
        self.add_defaults(&mut defaulted, it.gates);
        // A stop gives a job the annotations of its prebuilt Workload, which may lack this one.
        let is_prebuilt = !prebuilt_name(&json::metadata(it.job)?, it.gates).is_empty();
        let (now, due) = (offset(it.job), offset(&defaulted));
        if now != due && !is_prebuilt && old.is_some_and(|old| offset(old) == due) {
            let path = json::path(ANNOTATIONS).key(keys::POD_INDEX_OFFSET);
            errors.push(FieldError::forbidden(path, "must stay 1 while the launcher works too"));
        }
        Ok(errors)
    }

    fn job_pod_sets<'a>(&self, it: JobInput<'a>) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let mut job_pod_sets = it.kind.rules.job_pod_sets(it.job)?;
        // This is the only operator whose default is zero workers.
        if it.job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"].is_null() {
            job_pod_sets
                .iter_mut()
                .filter(|job_pod_set| job_pod_set.place.name == "worker")
                .for_each(|job_pod_set| job_pod_set.count = 0);
        }
        Ok(job_pod_sets)
    }

    fn add_defaults(&self, job: &mut Value, gates: &Gates) {
        end_pods_with_job(job);
        let (launcher, worker) =
            (&job["spec"]["mpiReplicaSpecs"]["Launcher"], &job["spec"]["mpiReplicaSpecs"]["Worker"]);
        // A launcher that also works has rank 0, so the workers count from 1. A pod set group applies that offset
        // itself.
        if gates.enabled(Gate::TopologyAwareScheduling)
            && job["spec"]["runLauncherAsWorker"] == true
            && launcher.is_object()
            && worker.is_object()
            && launcher["template"]["metadata"]["annotations"][keys::POD_SET_GROUP_NAME].is_null()
        {
            let annotations = "/spec/mpiReplicaSpecs/Worker/template/metadata/annotations";
            json::set(job, &json::pointer_to(annotations, keys::POD_INDEX_OFFSET), "1".into());
        }
    }
}

#[derive(Debug)]
pub(super) struct TensorFlow;

impl Adapter for TensorFlow {
    fn add_defaults(&self, job: &mut Value, _: &Gates) {
        let mut roles = job["spec"]["tfReplicaSpecs"].as_object().into_iter().flatten();
        if roles.any(|(role, _)| role.eq_ignore_ascii_case("PS")) {
            end_pods_with_job(job);
        }
    }
}
