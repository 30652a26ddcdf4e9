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

pub(crate) use self::ray::cluster_essence;
use crate::dependency::Dependency;
use crate::description::Plain;
use crate::kind::{Children, Habits, JobKind, Shape};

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
    let (text, habits, shape): (_, _, &dyn Shape) = match framework.kind {
        "Job" => return Some(batch::kind()),
        "JobSet" => {
            (description!("jobset"), Habits { children: Children::KeepAdmission, ..strict }, &jobset::JobSet)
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
                Habits { edited_at_rest: true, children: Children::KeepAdmission, dependencies, ..lenient },
                &trainjob::TrainJob,
            )
        }
        "RayCluster" => (description!("raycluster"), ray::Ray::Cluster.habits(), &ray::Ray::Cluster),
        "RayJob" => (description!("rayjob"), ray::Ray::Job.habits(), &ray::Ray::Job),
        "RayService" => (description!("rayservice"), ray::Ray::Service.habits(), &ray::Ray::Service),
        "AppWrapper" => (description!("appwrapper"), lenient, &appwrapper::AppWrapper),
        "SparkApplication" => (description!("sparkapplication"), no_prebuilt, &spark::Spark),
        _ => return None,
    };
    Some(JobKind::built_in(framework.resource(), &text, habits, shape))
}
