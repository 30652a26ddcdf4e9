//! The kinds that Kueue queues. Each is a description, with code for what a description cannot say.

mod appwrapper;
mod batch;
mod jobset;
mod kubeflow;
mod ray;
mod spark;
mod trainjob;

use std::sync::{Arc, OnceLock};

use berth_api::frameworks::Framework;

pub(crate) use self::ray::relevant_cluster_fields;
pub use self::ray::{changes_reflected_size, reflected_size};
use crate::dependency::Dependency;
use crate::description::Plain;
use crate::kind::{Adapter, Children, JobKind, Quirks};

/// Returns the kind with that name in `integrations.frameworks`, or `None` for pods and the serving kinds.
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
    let (strict, lenient) = (Quirks::default(), Quirks { any_groups: true, ..Quirks::default() });
    let no_prebuilt = Quirks { refuses_prebuilt: true, ..lenient };
    let (text, quirks, adapter): (_, _, &dyn Adapter) = match framework.kind {
        "Job" => return Some(batch::kind()),
        "JobSet" => {
            (description!("jobset"), Quirks { children: Children::KeepAdmission, ..strict }, &jobset::JobSet)
        }
        "MPIJob" => (kubeflow("mpiReplicaSpecs", "Launcher, Worker"), strict, &kubeflow::Mpi),
        "PaddleJob" => (kubeflow("paddleReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "PyTorchJob" => (kubeflow("pytorchReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "TFJob" => (
            kubeflow("tfReplicaSpecs", "Chief, Master, PS, Worker, Evaluator"),
            lenient,
            &kubeflow::TensorFlow,
        ),
        "XGBoostJob" => (kubeflow("xgbReplicaSpecs", "Master, Worker"), lenient, &Plain),
        "JAXJob" => (kubeflow("jaxReplicaSpecs", "Worker"), no_prebuilt, &Plain),
        "TrainJob" => {
            let dependencies = &[Dependency::TrainingRuntime, Dependency::ClusterTrainingRuntime];
            (
                description!("trainjob"),
                Quirks {
                    edited_only_when_stopped: true,
                    children: Children::KeepAdmission,
                    dependencies,
                    ..lenient
                },
                &trainjob::TrainJob,
            )
        }
        "RayCluster" => (description!("raycluster"), ray::Ray::Cluster.quirks(), &ray::Ray::Cluster),
        "RayJob" => (description!("rayjob"), ray::Ray::Job.quirks(), &ray::Ray::Job),
        "RayService" => (description!("rayservice"), ray::Ray::Service.quirks(), &ray::Ray::Service),
        "AppWrapper" => (description!("appwrapper"), lenient, &appwrapper::AppWrapper),
        "SparkApplication" => (description!("sparkapplication"), no_prebuilt, &spark::Spark),
        _ => return None,
    };
    Some(JobKind::built_in(framework.resource(), &text, quirks, adapter))
}
