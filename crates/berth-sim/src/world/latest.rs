//! This module turns on the alpha features of Kueue 0.20.

use berth_api::v1alpha1::API_VERSION;
use berth_testbed::fixtures::{With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use super::Setup;
use super::setup::PRIORITY_LABEL;
use crate::random::Random;
use crate::view::Read;

/// The provider, the orchestrator and the PreemptionConfig all have this name.
pub(crate) const NAME: &str = "site";

/// The jobs that have this label are spread, so that no block has over half of them when it gets another.
pub(crate) const SERVICE: &str = "example.com/service";

/// Only a job that requires a level can be spread.
pub(super) fn spread(mut job: Value) -> Value {
    let annotations = &mut job["spec"]["template"]["metadata"]["annotations"];
    if annotations.get("kueue.x-k8s.io/podset-required-topology").is_none() {
        return job;
    }
    let spreading = json!({
        "workloadLabelSelectors": [{"key": SERVICE, "operator": "In", "values": ["chat"]}],
        "rules": [{"topologyKey": "block", "maxShareAllowingPlacement": "0.5"}],
    });
    annotations["kueue.x-k8s.io/podset-topology-spreading"] = spreading.to_string().into();
    job.labelled(SERVICE, "chat")
}

pub(super) fn grow_in_part(job: Value) -> Value {
    if job.is_elastic() {
        job.annotated("kueue.x-k8s.io/elastic-job-scale-up-strategy", "partial")
    } else {
        job
    }
}

impl Setup {
    pub(super) fn add_latest(&mut self, random: &mut Random) {
        for gate in [
            "FairSharingRefill",
            "FairSharingReevaluatePreemptionCandidates",
            "TASReplaceMultipleFailedNodes",
        ] {
            self.configuration["featureGates"][gate] = random.percent(50).into();
        }
        for gate in ["WithPartialReplicaScaleUp", "ForProvisioningRequests"] {
            self.configuration["featureGates"][format!("ElasticJobsViaWorkloadSlices{gate}")] = true.into();
        }
        if self.waits_for_pods && random.percent(60) {
            self.configuration["featureGates"]["WaitForPodsReadyUnscheduledTimeout"] = true.into();
            self.configuration["waitForPodsReady"]["unscheduledTimeout"] = "3s".into();
        }
        if !self.cohorts.is_empty() && random.percent(50) {
            self.add_orchestrator(random);
        }
        if random.percent(50) {
            self.add_preemption_rule();
        }
        if self.has_topology() {
            self.configuration["featureGates"]["TASTopologySpreading"] = true.into();
            self.configuration["integrations"]["labelKeysToCopy"] = json!([PRIORITY_LABEL, SERVICE]);
        }
    }

    fn add_orchestrator(&mut self, random: &mut Random) {
        self.configuration["featureGates"]["DynamicQuotaOrchestration"] = true.into();
        let flavors = self
            .flavors
            .iter()
            .map(|name| json!({"name": name, "resources": {"cpu": random.number(2..=12).to_string()}}));
        let synchronized = json!({"type": "CapacitySynchronized", "status": "True", "reason": "Synchronized",
            "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let provider = json!({
            "spec": {"controllerName": "example.com/site", "orchestratedFlavors": self.flavors.iter().map(|name| json!({"name": name})).collect::<Value>()},
            "status": {"capacity": {"flavors": flavors.collect::<Value>()}, "conditions": [synchronized]},
        });
        let provider = match self.topology_flavors == self.flavors {
            true => json!({"spec": provider["spec"]})
                .with_spec(json!({"controllerName": "berth/nodes"}))
                .annotated("berth/settling-time", "3s"),
            false => provider,
        };
        let orchestrator = json!({
            "capacityDiscovery": {"providers": [{"name": NAME}]},
            "capacityDistribution": {"subtreeRootQuotaRef": {"kind": "Cohort", "name": "lab"}},
        });
        self.objects.extend((self.cohorts.len() == 1).then(|| named("Cohort", "lab")));
        self.objects.extend([
            alpha("CapacityProvider").with(provider),
            alpha("DynamicQuotaOrchestrator").with_spec(orchestrator),
        ]);
    }

    /// Jobs that were submitted as `high` may preempt those that were submitted as `low`, anywhere in their tree.
    fn add_preemption_rule(&mut self) {
        self.configuration["featureGates"]["ConfigurablePreemptions"] = true.into();
        self.configuration["integrations"]["labelKeysToCopy"] = json!([PRIORITY_LABEL]);
        let of_class = |class| json!({"matchLabels": {PRIORITY_LABEL: class}});
        let rule = json!({
            "name": "urgent", "preemptorSelector": of_class("high"), "activationPolicy": {"trigger": "Always"},
            "candidateSelectors": [{"scope": "WithinCohortTree", "labelSelector": of_class("low")}],
        });
        for queue in self.objects.iter_mut().filter(|object| object["kind"] == "ClusterQueue") {
            *queue = queue.take().annotated("kueue.x-k8s.io/preemption-config-name", NAME);
        }
        self.objects.push(alpha("PreemptionConfig").with_spec(json!({"rules": [rule]})));
    }
}

fn alpha(kind: &str) -> Value {
    reference(API_VERSION, kind, "", NAME)
}
