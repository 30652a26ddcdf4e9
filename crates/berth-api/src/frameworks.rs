//! The built-in job kinds, by their names in `integrations.frameworks`.

use crate::resource::{Resource, group_of};

/// A built-in job kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Framework {
    /// Its name in the Configuration.
    pub name: &'static str,
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
}

const fn framework(
    name: &'static str,
    group: &'static str,
    version: &'static str,
    kind: &'static str,
) -> Framework {
    Framework { name, group, version, kind }
}

impl Framework {
    pub const ALL: &[Self] = &[
        framework("batch/job", "batch", "v1", "Job"),
        framework("pod", "", "v1", "Pod"),
        framework("deployment", "apps", "v1", "Deployment"),
        framework("statefulset", "apps", "v1", "StatefulSet"),
        framework("jobset.x-k8s.io/jobset", "jobset.x-k8s.io", "v1alpha2", "JobSet"),
        framework(
            "leaderworkerset.x-k8s.io/leaderworkerset",
            "leaderworkerset.x-k8s.io",
            "v1",
            "LeaderWorkerSet",
        ),
        framework("kubeflow.org/mpijob", "kubeflow.org", "v2beta1", "MPIJob"),
        framework("kubeflow.org/paddlejob", "kubeflow.org", "v1", "PaddleJob"),
        framework("kubeflow.org/pytorchjob", "kubeflow.org", "v1", "PyTorchJob"),
        framework("kubeflow.org/tfjob", "kubeflow.org", "v1", "TFJob"),
        framework("kubeflow.org/xgboostjob", "kubeflow.org", "v1", "XGBoostJob"),
        framework("kubeflow.org/jaxjob", "kubeflow.org", "v1", "JAXJob"),
        framework("trainer.kubeflow.org/trainjob", "trainer.kubeflow.org", "v1alpha1", "TrainJob"),
        framework("ray.io/rayjob", "ray.io", "v1", "RayJob"),
        framework("ray.io/raycluster", "ray.io", "v1", "RayCluster"),
        framework("ray.io/rayservice", "ray.io", "v1", "RayService"),
        framework("workload.codeflare.dev/appwrapper", "workload.codeflare.dev", "v1beta2", "AppWrapper"),
        framework(
            "sparkoperator.k8s.io/sparkapplication",
            "sparkoperator.k8s.io",
            "v1beta2",
            "SparkApplication",
        ),
    ];

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|framework| framework.name == name)
    }

    /// Whether that is this kind, in any version.
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.kind == kind && self.group == group_of(api_version)
    }

    pub fn resource(&self) -> Resource {
        let api_version = format!("{}/{}", self.group, self.version).trim_start_matches('/').into();
        Resource { api_version, kind: self.kind.into(), plural: Some(self.plural().into()) }
    }

    /// The resource name in URLs and RBAC rules.
    pub fn plural(&self) -> String {
        format!("{}s", self.kind.to_ascii_lowercase())
    }
}
