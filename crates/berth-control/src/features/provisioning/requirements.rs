//! What a reservation needs from the autoscaler.

use berth_api::v1beta2::{
    Admission, PodSetAssignment, ProvisioningRequestConfigPodSetMergePolicy as MergePolicy,
    ProvisioningRequestConfigSpec,
};
use berth_api::{Map, ResourceList, SmolStr, Time};
use serde::Deserialize;
use serde_json::{Value, json};

use super::names;
use super::objects::Object;
use crate::base::conditions::{Conditions, QUOTA_RESERVED};
use crate::owners;
use crate::store::{PodShape, Store, WorkloadEntry};

const CONTAINER_LISTS: [&str; 2] = ["/spec/initContainers", "/spec/containers"];

pub(super) struct Requirements<'a> {
    pub(super) class: &'a SmolStr,
    pub(super) parameters: Map<SmolStr>,
    /// It is empty if it needs no nodes.
    pub(super) groups: Vec<Group<'a>>,
    /// It differs between any two requirements that one request cannot both serve.
    pub(super) digest: SmolStr,
    not_before: Time,
}

/// Pod sets that are asked for as one. The first stands for all.
pub(super) struct Group<'a> {
    pub(super) first: &'a PodSetAssignment,
    pub(super) members: Vec<&'a SmolStr>,
    pub(super) count: i32,
    pub(super) template: Value,
}

impl<'a> Requirements<'a> {
    /// With `reusable`, a request made for an earlier reservation of the same flavors serves it too.
    pub(super) fn new(
        store: &Store,
        workload: &'a WorkloadEntry,
        admission: &'a Admission,
        config: &'a ProvisioningRequestConfigSpec,
        reusable: bool,
    ) -> Self {
        let mut parameters = config.parameters.clone();
        parameters.extend(workload.details().provisioning_parameters.clone());
        let groups = groups(store, workload, admission, config);

        let status = Some(&workload.status).filter(|_| !reusable);
        let reserved = status.and_then(|status| status.condition(QUOTA_RESERVED));
        let not_before = reserved.map(|condition| condition.last_transition_time).unwrap_or_default();
        // Two reservations may be made within one second, but then an eviction lies between them.
        let evictions = status.and_then(|status| status.scheduling_stats.as_ref());
        let pods: Vec<_> = groups.iter().map(|it| (&it.members, it.count, &it.first.flavors)).collect();
        let class = &config.provisioning_class_name;
        let terms = json!([class, parameters, pods, not_before, evictions]).to_string();
        Self { class, parameters, groups, digest: names::hash(&terms)[..16].into(), not_before }
    }

    pub(super) fn is_served_by(&self, request: &Object) -> bool {
        match &request.requirements {
            Some(digest) => *digest == self.digest,
            None => {
                request.created >= self.not_before
                    && request.spec.provisioning_class_name == *self.class
                    && self
                        .parameters
                        .iter()
                        .all(|(key, value)| request.spec.parameters.get(key) == Some(value))
            }
        }
    }
}

fn groups<'a>(
    store: &Store,
    workload: &'a WorkloadEntry,
    admission: &'a Admission,
    config: &ProvisioningRequestConfigSpec,
) -> Vec<Group<'a>> {
    let mut groups: Vec<Group> = Vec::new();
    let running =
        owners::is_provisioned_in_steps(store, workload).then(|| owners::last_admitted(store, workload));
    for (shape, text) in workload.shapes.iter().zip(&workload.details().templates) {
        let Some(assignment) = admission.pod_set_assignments.iter().find(|it| it.name == shape.name) else {
            continue;
        };
        let have_nodes =
            running.flatten().map_or(0, |it| it.granted_pods(&shape.name, store.reclaims_pods()));
        let (count, template) = (workload.granted_pods(&shape.name, false) - have_nodes, with_requests(text));
        if count <= 0 || !uses_any(&template, &config.managed_resources) {
            continue;
        }
        // Another flavor means other nodes, however alike the pods are.
        let takes_it = |group: &&mut Group| {
            group.first.flavors == assignment.flavors
                && config
                    .pod_set_merge_policy
                    .is_some_and(|policy| are_alike(&group.template, &template, policy))
        };
        match groups.iter_mut().find(takes_it) {
            Some(group) => {
                group.members.push(&shape.name);
                group.count = group.count.saturating_add(count);
            }
            None => groups.push(Group { first: assignment, members: vec![&shape.name], count, template }),
        }
    }
    groups
}

/// The API server turns a pod's limits into its missing requests, but not a template's.
fn with_requests(text: &str) -> Value {
    let mut template: Value = serde_json::from_str(text).unwrap_or_default();
    let fill = |holder: &mut Value| {
        let Some(resources) = holder.get_mut("resources").and_then(Value::as_object_mut) else { return };
        let part = |name| resources.get(name).and_then(Value::as_object).cloned().unwrap_or_default();
        let requests: serde_json::Map<_, _> = part("limits").into_iter().chain(part("requests")).collect();
        if !requests.is_empty() {
            resources.insert("requests".into(), requests.into());
        }
    };
    for list in CONTAINER_LISTS {
        template.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(fill);
    }
    if let Ok(pod) = PodShape::read(&template)
        && let Some(requests) = pod.pod_level_requests()
    {
        template["spec"]["resources"]["requests"] = json!(requests);
    }
    template
}

/// Returns the requests of each container in the list.
fn requests(template: &Value, list: &str) -> Vec<ResourceList> {
    let containers = template.pointer(list).and_then(Value::as_array).into_iter().flatten();
    containers.map(|it| ResourceList::deserialize(&it["resources"]["requests"]).unwrap_or_default()).collect()
}

/// An empty list stands for every resource.
fn uses_any(template: &Value, resources: &[SmolStr]) -> bool {
    let mut all = CONTAINER_LISTS.into_iter().flat_map(|list| requests(template, list));
    resources.is_empty() || all.any(|requests| resources.iter().any(|name| requests.contains_key(name)))
}

fn are_alike(one: &Value, other: &Value, policy: MergePolicy) -> bool {
    const PLACEMENT: [&str; 5] = ["resources", "nodeSelector", "tolerations", "affinity", "resourceClaims"];
    let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
    let agree = |one: &Value, other: &Value| one == other || (is_empty(one) && is_empty(other));
    match policy {
        MergePolicy::IdenticalPodTemplates => {
            one["spec"] == other["spec"] && agree(&one["metadata"], &other["metadata"])
        }
        MergePolicy::IdenticalWorkloadSchedulingRequirements => {
            CONTAINER_LISTS.iter().all(|list| requests(one, list) == requests(other, list))
                && PLACEMENT.iter().all(|field| agree(&one["spec"][field], &other["spec"][field]))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(image: &str, resources: Value) -> Value {
        with_requests(
            &json!({"spec": {"containers": [{"image": image, "resources": resources}]}}).to_string(),
        )
    }

    #[test]
    fn a_limit_stands_in_for_a_missing_request() {
        let template =
            pod("a", json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2", "example.com/gpu": "1"}}));
        assert_eq!(
            template["spec"]["containers"][0]["resources"]["requests"],
            json!({"cpu": "1", "example.com/gpu": "1"})
        );
        assert!(uses_any(&template, &["example.com/gpu".into()]) && !uses_any(&template, &["memory".into()]));
        assert_eq!(
            with_requests(r#"{"spec": {"containers": [7, {"resources": []}]}}"#)["spec"]["containers"][0],
            7
        );
    }

    #[test]
    fn scheduling_requirements_ignore_images_and_spelling_but_not_limits_that_become_requests() {
        let one = pod("a", json!({"requests": {"cpu": "1"}}));
        let policies =
            [MergePolicy::IdenticalPodTemplates, MergePolicy::IdenticalWorkloadSchedulingRequirements];
        let alike = |other: Value| policies.map(|policy| are_alike(&one, &other, policy));
        assert_eq!(alike(one.clone()), [true, true]);
        assert_eq!(alike(pod("b", json!({"requests": {"cpu": "1000m"}}))), [false, true]);
        assert_eq!(
            alike(pod("a", json!({"requests": {"cpu": "1"}, "limits": {"example.com/gpu": "1"}}))),
            [false, false]
        );
    }
}
