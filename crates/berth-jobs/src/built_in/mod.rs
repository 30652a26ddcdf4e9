//! The kinds that Kueue queues. Each is a description, with code for what a description cannot say.

mod appwrapper;
mod batch;
mod ray;
mod spark;
mod trainjob;

use std::sync::{Arc, OnceLock};

use berth_api::frameworks::Framework;
use berth_api::gates::{Gate, Gates};
use berth_api::keys;
use serde_json::Value;

use crate::companion::Companion;
use crate::description::Plain;
use crate::json;
use crate::kind::{Elastic, Habits, JobKind, Shape};

/// By its name in the Configuration's `integrations.frameworks`. `None` for pods and the serving kinds.
pub fn built_kind(framework: &str) -> Option<Arc<JobKind>> {
    const COUNT: usize = Framework::ALL.len();
    static KINDS: [OnceLock<Option<Arc<JobKind>>>; COUNT] = [const { OnceLock::new() }; COUNT];
    let (framework, kind) = Framework::ALL.iter().zip(&KINDS).find(|(it, _)| it.name == framework)?;
    kind.get_or_init(|| build(framework).map(Arc::new)).clone()
}

macro_rules! description {
    ($name:literal) => {
        include_str!(concat!("../../descriptions/", $name, ".yaml")).to_owned()
    };
}

pub(crate) fn build(framework: &Framework) -> Option<JobKind> {
    let kubeflow =
        |field, roles| description!("kubeflow").replace("REPLICA_SPECS", field).replace("ROLES", roles);
    let (strict, lenient) = (Habits::default(), Habits { any_groups: true, ..Habits::default() });
    let no_prebuilt = Habits { refuses_prebuilt: true, ..lenient };
    let ray = |elastic, companions| Habits { elastic, companions, ..strict };
    let (text, habits, shape): (_, _, &dyn Shape) = match framework.kind {
        "Job" => return Some(batch::kind()),
        "JobSet" => (description!("jobset"), strict, &Plain),
        "MPIJob" => (kubeflow("mpiReplicaSpecs", "Launcher, Worker"), strict, &Mpi),
        "PaddleJob" => (kubeflow("paddleReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "PyTorchJob" => (kubeflow("pytorchReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "TFJob" => (kubeflow("tfReplicaSpecs", "Chief, Master, PS, Worker, Evaluator"), lenient, &Plain),
        "XGBoostJob" => (kubeflow("xgbReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "JAXJob" => (kubeflow("jaxReplicaSpecs", "Worker"), no_prebuilt, &Plain),
        "TrainJob" => {
            let companions = &[Companion::TrainingRuntime, Companion::ClusterTrainingRuntime];
            (
                description!("trainjob"),
                Habits { edited_at_rest: true, companions, ..lenient },
                &trainjob::TrainJob,
            )
        }
        "RayCluster" => (description!("raycluster"), ray(Elastic::Gated, &[]), &ray::Ray::Cluster),
        "RayJob" => {
            (description!("rayjob"), ray(Elastic::ThroughChild, &[Companion::RayCluster]), &ray::Ray::Job)
        }
        "RayService" => {
            (description!("rayservice"), ray(Elastic::Gated, &[Companion::RayCluster]), &ray::Ray::Service)
        }
        "AppWrapper" => (description!("appwrapper"), lenient, &appwrapper::AppWrapper),
        "SparkApplication" => (description!("sparkapplication"), no_prebuilt, &spark::Spark),
        _ => return None,
    };
    Some(JobKind::built_in(framework.resource(), &text, habits, shape))
}

#[derive(Debug)]
struct Mpi;

impl Shape for Mpi {
    /// A launcher that also works has rank 0, so the workers count from 1. A pod set group sees to that itself.
    fn add_defaults(&self, job: &mut Value, gates: &Gates) {
        let (launcher, worker) =
            (&job["spec"]["mpiReplicaSpecs"]["Launcher"], &job["spec"]["mpiReplicaSpecs"]["Worker"]);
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
