//! Compares a new pod with the admission that it names, if a tenant could have influenced the pod.

use berth_api::resource::Key;
use berth_api::v1beta2::{PodSetAssignment, Workload};
use berth_api::{Kind, documents, keys};
use berth_control::{Verb, pod_requests, workload_named};
use serde_json::Value;

use super::Webhooks;
use super::owners::OwnerChain;
use super::review::{Denial, Review, metadata};

impl Webhooks {
    /// Returns true if the pod will count against an admission of the job above it, and stays within that admission.
    pub(super) async fn is_within_admission(
        &self,
        review: &Review,
        owner_chain: &OwnerChain,
    ) -> Result<bool, Denial> {
        let pod = metadata(&review.object)?;
        let Some(key) = workload_named(&Key::new(&review.namespace, ""), &pod) else { return Ok(false) };
        let Some(stored) = self.read(Verb::Get, &Kind::Workload.resource(), &key).await? else {
            return Ok(false);
        };
        let Workload { metadata, spec, status } = documents::decode(&stored)?;
        let is_own = metadata.controller().is_some_and(|owner| owner.uid == owner_chain.top_uid);
        let is_finished = status.conditions.iter().any(|it| it.kind == "Finished" && it.is_true());
        let name = pod.labels.get(keys::POD_SET_LABEL).filter(|_| is_own && !is_finished);
        let assignment =
            status.admission.iter().flat_map(|it| &it.pod_set_assignments).find(|it| Some(&it.name) == name);
        let Some((assignment, pod_set)) =
            assignment.zip(spec.pod_sets.iter().find(|it| Some(&it.name) == name))
        else {
            return Ok(false);
        };
        // The pod may have an injected sidecar by now, so its controller's template is compared instead.
        if let (Some(kind), Some(owner)) =
            (owner_chain.between.first().filter(|it| it.group() == "apps"), pod.controller())
        {
            let owner = self.read(Verb::Get, kind, &key.sibling(&owner.name)).await?.unwrap_or_default();
            let (asked, paid) = (pod_requests(&owner["spec"]["template"])?, pod_requests(&pod_set.template)?);
            if asked
                .iter()
                .any(|(resource, amount)| *amount > paid.get(resource).copied().unwrap_or_default())
            {
                return Ok(false);
            }
        }
        self.keeps_to_its_nodes(&review.object, assignment).await
    }

    async fn keeps_to_its_nodes(&self, pod: &Value, assignment: &PodSetAssignment) -> Result<bool, Denial> {
        let mut gates = pod["spec"]["schedulingGates"].as_array().into_iter().flatten();
        if assignment.topology_assignment.is_some() && !gates.any(|gate| gate["name"] == keys::TOPOLOGY_GATE)
        {
            return Ok(false);
        }
        for name in assignment.flavors.values().collect::<std::collections::BTreeSet<_>>() {
            let flavor = self.read(Verb::Get, &Kind::ResourceFlavor.resource(), &Key::cluster(name)).await?;
            let mut labels = flavor.iter().filter_map(|it| it["spec"]["nodeLabels"].as_object()).flatten();
            if labels.any(|(key, value)| pod["spec"]["nodeSelector"][key] != *value) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
