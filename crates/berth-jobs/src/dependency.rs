//! Objects that a job's pod sets depend on, apart from the job itself.

use berth_api::gates::Gates;
use berth_api::resource::{Key, Resource};
use serde_json::{Value, json};

use crate::kind::{JobInput, JobKind};

const TRAINER: &str = "trainer.kubeflow.org/v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dependency {
    TrainingRuntime,
    ClusterTrainingRuntime,
    /// The RayCluster that runs the pods of a RayJob or RayService.
    RayCluster,
}

impl Dependency {
    pub fn resource(self) -> Resource {
        match self {
            Self::TrainingRuntime => Resource::of(TRAINER, "TrainingRuntime", "trainingruntimes"),
            Self::ClusterTrainingRuntime => {
                Resource::of(TRAINER, "ClusterTrainingRuntime", "clustertrainingruntimes")
            }
            Self::RayCluster => Resource::of("ray.io/v1", "RayCluster", "rayclusters"),
        }
    }

    pub fn is_namespaced(self) -> bool {
        self != Self::ClusterTrainingRuntime
    }

    /// Returns the fields of such an object that jobs depend on.
    pub fn relevant_fields(self, object: &Value) -> Value {
        match self {
            Self::TrainingRuntime | Self::ClusterTrainingRuntime => json!({"spec": object["spec"]}),
            Self::RayCluster => crate::built_in::relevant_cluster_fields(object),
        }
    }
}

impl JobKind {
    /// Returns the dependencies that jobs of this kind may have.
    pub fn dependencies(&self) -> &'static [Dependency] {
        self.quirks.dependencies
    }

    /// Returns the object to pass as `dependency` when reading this job, if that object exists.
    pub fn dependency(&self, job: &Value, gates: &Gates) -> Option<(Dependency, Key)> {
        let (dependency, name) =
            self.adapter.dependency(JobInput { kind: self, job, dependency: None, gates })?;
        let namespace = job["metadata"]["namespace"].as_str().filter(|_| dependency.is_namespaced());
        Some((dependency, Key::new(namespace.unwrap_or_default(), &name)))
    }
}
