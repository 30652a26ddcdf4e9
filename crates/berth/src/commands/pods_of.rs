//! Which pods belong to a job.

use berth_api::keys;
use serde_json::Value;

use super::api::text;

/// The annotation wins over the label, as it does for the manager.
pub(super) fn group_name(pod: &Value) -> Option<&str> {
    let names = ["annotations", "labels"].map(|map| text(&pod["metadata"][map][keys::POD_GROUP_NAME]));
    names.into_iter().find(|name| !name.is_empty())
}

/// The label selector and the field selector for a job's pods.
pub(super) fn selectors(job: &Value) -> Option<(String, String)> {
    const RAY: &str = "ray.io/cluster";
    let (kind, name) = (text(&job["kind"]), text(&job["metadata"]["name"]));
    let kubeflow = |operator: &str| {
        format!("training.kubeflow.org/job-name={name},training.kubeflow.org/operator-name={operator}")
    };
    // While there is no cluster yet, this matches nothing.
    let of_cluster = |status: &Value| format!("{RAY}={}", text(&status["rayClusterName"]));
    let labels = match kind {
        "Job" if job["apiVersion"] == "batch/v1" => format!("batch.kubernetes.io/job-name={name}"),
        "JobSet" | "TrainJob" => format!("jobset.sigs.k8s.io/jobset-name={name}"),
        "MPIJob" => kubeflow("mpi-operator"),
        "JAXJob" | "PaddleJob" | "PyTorchJob" | "TFJob" | "XGBoostJob" => {
            kubeflow(&format!("{}-controller", kind.to_lowercase()))
        }
        "RayCluster" => format!("{RAY}={name}"),
        "RayJob" => of_cluster(&job["status"]),
        "RayService" => of_cluster(&job["status"]["activeServiceStatus"]),
        "SparkApplication" => format!("sparkoperator.k8s.io/app-name={name}"),
        "AppWrapper" => format!("workload.codeflare.dev/appwrapper={name}"),
        "LeaderWorkerSet" => format!("leaderworkerset.sigs.k8s.io/name={name}"),
        "Pod" if group_name(job).is_some() => String::new(),
        "Pod" => return Some((String::new(), format!("metadata.name={name}"))),
        _ => {
            let own = job["spec"]["selector"]["matchLabels"].as_object().filter(|it| !it.is_empty())?;
            own.iter().map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",")
        }
    };
    Some((labels, String::new()))
}
