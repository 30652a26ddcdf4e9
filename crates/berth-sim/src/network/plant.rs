//! A planted fault makes a correct manager act like a faulty one, to show that a checker can fail.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request};
use serde_json::{Value, json};

use crate::checkers::Checker;
use crate::placement::{GATE, HOST};
use crate::run::Features;
use crate::view::Read;
use crate::world::check_controller::MESSAGE;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Plant {
    /// A status apply that only says "still pending" omits a check that an outside controller co-owns
    OmitsCheck,
    /// A Workload is admitted although its check is pending
    IgnoresCheck,
    /// The manager sees ten more cores in each ClusterQueue than there are
    OverstatesQuota,
    /// It sees less than one
    UnderstatesQuota,
    /// Each Workload is created twice
    DuplicatesWorkload,
    /// A Job is started as soon as it has a Workload
    StartsEarly,
    /// The manager cannot tell which Workload a pod runs for
    OverlooksLivePods,
    /// The manager never learns that a flavor is being deleted
    MissesDeletion,
    /// It always finds a LocalQueue's status in need of a write
    RewritesStatus,
    /// It sees ten more cores on each node than there are
    OverstatesNodes,
    /// It never learns where a pod is bound
    OverlooksForeignPods,
    /// It sees all nodes of a block in one rack
    MergesRacks,
    /// A pod loses its topology gate before it has a domain
    UngatesEarly,
    /// The manager never sees a pod's topology gate
    LeavesGated,
    /// It never learns that a node is deleted
    MissesNodeLoss,
    /// It takes every queue's policy for one that lets jobs move
    IgnoresMigrationPolicy,
    /// It takes an accepted ProvisioningRequest for a provisioned one
    IgnoresAutoscaler,
    /// It sees a claim for two devices as a claim for one
    UnderstatesDevices,
    /// It never learns that a StatefulSet has been scaled to zero
    MissesScaleDown,
}

impl Plant {
    pub fn caught_by(self) -> Checker {
        match self {
            Self::OmitsCheck => Checker::ValidWrites,
            Self::IgnoresCheck => Checker::AdmissionChecks,
            Self::OverstatesQuota => Checker::Quota,
            Self::UnderstatesQuota => Checker::Admissible,
            Self::DuplicatesWorkload => Checker::OneWorkload,
            Self::StartsEarly => Checker::Admitted,
            Self::OverlooksLivePods => Checker::LivePods,
            Self::MissesDeletion => Checker::Finalizers,
            Self::RewritesStatus => Checker::Rest,
            Self::OverstatesNodes | Self::OverlooksForeignPods | Self::MissesNodeLoss => Checker::Room,
            Self::MergesRacks => Checker::Levels,
            Self::UngatesEarly => Checker::Ungated,
            Self::LeavesGated => Checker::Gated,
            Self::IgnoresMigrationPolicy => Checker::Variants,
            Self::IgnoresAutoscaler => Checker::Provisioning,
            Self::UnderstatesDevices => Checker::Devices,
            Self::MissesScaleDown => Checker::Serving,
        }
    }

    pub(crate) fn needs_checks(self) -> bool {
        matches!(self, Self::OmitsCheck | Self::IgnoresCheck)
    }

    pub(crate) fn add_its_feature(self, mut features: Features) -> Features {
        match self.caught_by() {
            Checker::Room | Checker::Levels | Checker::Ungated | Checker::Gated => features.topology = true,
            Checker::Variants => features.variants = true,
            Checker::Provisioning => features.provisioning = true,
            Checker::Devices => features.devices = true,
            Checker::Serving => features.serving = true,
            _ => {}
        }
        features
    }

    /// Corrupts a reply or a watch event.
    pub(super) fn corrupt_response(self, path: &str, body: Bytes) -> Bytes {
        // What is read by name is written back, and would corrupt the stored object too.
        let is_about =
            |plural| path.ends_with(plural) || (path.contains(plural) && path.ends_with("/status"));
        let (from, to) = match self {
            Self::OverstatesQuota if is_about("clusterqueues") => {
                ("\"nominalQuota\":\"", "\"nominalQuota\":\"1")
            }
            Self::UnderstatesQuota if is_about("clusterqueues") => {
                ("\"nominalQuota\":\"", "\"nominalQuota\":\"0.")
            }
            Self::OverlooksLivePods if is_about("pods") => ("\"kueue.x-k8s.io/workload\"", "\"unseen\""),
            Self::MissesDeletion if is_about("resourceflavors") => ("\"deletionTimestamp\"", "\"unseen\""),
            Self::RewritesStatus if is_about("localqueues") => {
                ("\"admittedWorkloads\":0", "\"admittedWorkloads\":9")
            }
            Self::OverstatesNodes if is_about("nodes") => ("\"cpu\":\"", "\"cpu\":\"1"),
            Self::OverlooksForeignPods if is_about("pods") => ("\"nodeName\"", "\"unseen\""),
            Self::MergesRacks if is_about("nodes") => ("\"r1\"", "\"r0\""),
            Self::LeavesGated if is_about("pods") => (GATE, "unseen"),
            Self::MissesNodeLoss if is_about("nodes") => ("\"DELETED\"", "\"MODIFIED\""),
            Self::IgnoresMigrationPolicy if is_about("clusterqueues") => {
                ("RetainFirstAdmission", "TryPreferredFlavors")
            }
            Self::IgnoresAutoscaler if is_about("provisioningrequests") => {
                ("\"Accepted\"", "\"Provisioned\"")
            }
            Self::UnderstatesDevices if is_about("resourceclaimtemplates") => ("\"count\":2", "\"count\":1"),
            Self::MissesScaleDown if is_about("statefulsets") => ("\"replicas\":0", "\"replicas\":1"),
            _ => return body,
        };
        String::from_utf8_lossy(&body).replace(from, to).into()
    }

    /// Returns a request to send after this one, if any.
    pub(super) fn corrupt_request(self, request: &mut Request<Bytes>) -> Option<Request<Bytes>> {
        if matches!(self, Self::UngatesEarly) && request.uri().path().contains("/pods/") {
            *request.body_mut() = String::from_utf8_lossy(request.body()).replace(HOST, "anywhere").into();
        }
        let mut body: Value =
            serde_json::from_slice(request.body()).ok().filter(|it: &Value| it["kind"] == "Workload")?;
        let (creates, check) =
            (request.method() == Method::POST, body["status"]["admissionChecks"][0].clone());
        match self {
            Self::OmitsCheck if check["message"] == MESSAGE && !body.is("QuotaReserved") => {
                body["status"].as_object_mut()?.remove("admissionChecks");
            }
            Self::IgnoresCheck if check["state"] == "Pending" && !body.is("Admitted") => {
                let mut admitted = body.condition("QuotaReserved")?.clone();
                admitted["type"] = json!("Admitted");
                let conditions = body["status"]["conditions"].as_array_mut()?;
                conditions.retain(|condition| condition["type"] != "Admitted");
                conditions.push(admitted);
            }
            Self::DuplicatesWorkload if creates => {
                body["metadata"]["name"] = json!(format!("{}-twin", body.name()));
                return Request::post(request.uri()).body(body.to_string().into()).ok();
            }
            Self::StartsEarly if creates => {
                let head = Request::patch(format!(
                    "/apis/batch/v1/namespaces/default/jobs/{}",
                    body.owner()["name"].text()
                ));
                let head = head.header(CONTENT_TYPE, "application/merge-patch+json");
                return head.body(r#"{"spec":{"suspend":false}}"#.into()).ok();
            }
            _ => return None,
        }
        *request.body_mut() = body.to_string().into();
        None
    }
}
