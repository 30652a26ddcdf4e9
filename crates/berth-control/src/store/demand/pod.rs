//! A pod template, reduced to its resources and where it may run.

use std::hash::Hash;

use berth_api::field::{FieldError, Path};
use berth_api::meta::{Taint, Toleration};
use berth_api::{Map, Quantity, ResourceList, SmolStr};
use berth_engine::{Placement, Requirement};
use serde::Deserialize;
use serde_json::Value;

use super::limits::Limits;
use crate::store::devices::Claim;

const DEFAULT_GRACE_SECONDS: u32 = 30;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PodShape {
    pub(super) init_containers: Vec<Container>,
    pub(super) containers: Vec<Container>,
    pod_level: Option<Resources>,
    pub(super) overhead: ResourceList,
    pub(super) runtime_class: Option<SmolStr>,
    pub(super) claims: Vec<Claim>,
    pub(crate) grace_seconds: u32,
    pub(crate) placement: Placement,
    /// Holds each term of the preferred node affinity, with its weight.
    pub(crate) preferences: Vec<(u32, Vec<Requirement>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Container {
    #[serde(deserialize_with = "or_default")]
    pub(super) resources: Resources,
    restart_policy: Option<SmolStr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(super) struct Resources {
    #[serde(deserialize_with = "or_default")]
    pub(super) requests: ResourceList,
    #[serde(deserialize_with = "or_default")]
    pub(super) limits: ResourceList,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    init_containers: Option<Vec<Container>>,
    containers: Option<Vec<Container>>,
    resources: Option<Resources>,
    overhead: Option<ResourceList>,
    runtime_class_name: Option<SmolStr>,
    resource_claims: Option<Vec<Claim>>,
    tolerations: Option<Vec<Toleration>>,
    node_selector: Option<Map<SmolStr>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Option<Vec<Expression>>,
    match_fields: Option<Vec<Expression>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Preference {
    weight: u32,
    preference: Term,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: SmolStr,
    operator: SmolStr,
    values: Option<Vec<SmolStr>>,
}

pub(crate) fn or_default<'de, D: serde::Deserializer<'de>, T: Deserialize<'de> + Default>(
    value: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(value)?.unwrap_or_default())
}

fn decode<T: for<'de> Deserialize<'de> + Default>(value: &Value, place: &str) -> Result<T, SmolStr> {
    let decoded: Result<Option<T>, _> = serde_path_to_error::deserialize(value);
    decoded.map(Option::unwrap_or_default).map_err(|error| format!("{place}{error}").into())
}

pub(crate) fn engine_toleration(toleration: &Toleration) -> berth_engine::Toleration {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration.clone();
    berth_engine::Toleration { key, operator, value, effect, expires: toleration_seconds.is_some() }
}

pub(crate) fn engine_taint(taint: &Taint) -> berth_engine::Taint {
    berth_engine::Taint { key: taint.key.clone(), value: taint.value.clone(), effect: taint.effect.clone() }
}

impl PodShape {
    pub(crate) fn read(template: &Value) -> Result<Self, SmolStr> {
        let spec: Spec = decode(&template["spec"], "")?;
        let required =
            &template["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let terms: Vec<Term> =
            decode(&required["nodeSelectorTerms"], "required node affinity: nodeSelectorTerms")?;
        // They are only wishes, so what cannot be read is left to the API server to refuse.
        let preferred =
            &template["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        let preferences: Vec<Preference> = decode(preferred, "").unwrap_or_default();
        let grace = template["spec"]["terminationGracePeriodSeconds"].as_u64();
        let requirement = |Expression { key, operator, values }| Requirement {
            key,
            operator,
            values: values.unwrap_or_default(),
        };
        let requirements = |term: Term| {
            term.match_expressions.into_iter().chain(term.match_fields).flatten().map(requirement).collect()
        };
        Ok(Self {
            init_containers: spec.init_containers.unwrap_or_default(),
            containers: spec.containers.unwrap_or_default(),
            pod_level: spec.resources,
            overhead: spec.overhead.unwrap_or_default(),
            grace_seconds: grace.map_or(DEFAULT_GRACE_SECONDS, |it| it.try_into().unwrap_or(u32::MAX)),
            runtime_class: spec.runtime_class_name.filter(|name| !name.is_empty()),
            claims: spec.resource_claims.unwrap_or_default(),
            preferences: preferences.into_iter().map(|it| (it.weight, requirements(it.preference))).collect(),
            placement: Placement {
                tolerations: spec.tolerations.iter().flatten().map(engine_toleration).collect(),
                node_selector: spec.node_selector.into_iter().flatten().collect(),
                required_terms: terms.into_iter().map(requirements).collect(),
            },
        })
    }

    /// Follows the API server's order: limits stand in for missing requests, in the containers and then in the pod,
    /// and only then do the containers get the LimitRange's defaults.
    pub(super) fn with_defaults(&self, limits: &Limits) -> Self {
        let mut pod = Self { placement: Placement::default(), ..self.clone() };
        pod.container_resources().for_each(|own| fill(&mut own.requests, &own.limits));
        if let Some(mut own) = pod.pod_level.take_if(|own| !own.limits.is_empty()) {
            // Huge pages cannot be overcommitted, so their request is always the limit.
            let mut of_containers = pod.container_requests();
            of_containers.retain(|name, _| matches!(name.as_str(), "cpu" | "memory"));
            fill(&mut own.requests, &of_containers);
            fill(&mut own.requests, &own.limits);
            pod.pod_level = Some(own);
        }
        for own in pod.container_resources() {
            fill(&mut own.limits, &limits.container.default);
            fill(&mut own.requests, &limits.container.default_request);
        }
        pod
    }

    /// Returns the pod's own requests as the API server will fill them in, if it has any.
    pub(crate) fn pod_level_requests(&self) -> Option<ResourceList> {
        Some(self.with_defaults(&Limits::default()).pod_level?.requests).filter(|it| !it.is_empty())
    }

    fn container_resources(&mut self) -> impl Iterator<Item = &mut Resources> {
        self.init_containers.iter_mut().chain(&mut self.containers).map(|container| &mut container.resources)
    }

    /// Returns the most that its containers need at any one time.
    fn container_requests(&self) -> ResourceList {
        let (mut running, mut peak) = (ResourceList::new(), ResourceList::new());
        for container in &self.init_containers {
            if container.restart_policy.as_deref() == Some("Always") {
                add(&mut running, &container.resources.requests);
                continue;
            }
            // What only the sidecars so far need is no more than they will need in the end.
            let own = container.resources.requests.keys();
            let mut during: ResourceList =
                own.filter_map(|name| Some((name.clone(), *running.get(name)?))).collect();
            add(&mut during, &container.resources.requests);
            combine(&mut peak, &during, Ord::max);
        }
        for container in &self.containers {
            add(&mut running, &container.resources.requests);
        }
        combine(&mut peak, &running, Ord::max);
        peak
    }

    /// Returns what the pod takes of its node, as the kubelet counts it.
    pub(super) fn total_requests(&self, overhead: &ResourceList) -> ResourceList {
        let mut peak = self.container_requests();
        for (name, quantity) in self.pod_level.iter().flat_map(|resources| &resources.requests) {
            if matches!(name.as_str(), "cpu" | "memory") || name.starts_with("hugepages-") {
                // The API server refuses less than the containers need, or else drops the pod's own request.
                let own = peak.entry(name.clone()).or_insert(Quantity::ZERO);
                *own = (*own).max(*quantity);
            }
        }
        add(&mut peak, overhead);
        peak
    }

    /// Counts the containers and the sidecars.
    pub(crate) fn lasting_containers(&self) -> usize {
        let is_sidecar = |it: &&Container| it.restart_policy.as_deref() == Some("Always");
        self.containers.len() + self.init_containers.iter().filter(is_sidecar).count()
    }

    pub(super) fn each_container<'a>(
        &'a self,
        path: &'a impl Fn() -> Path,
    ) -> impl Iterator<Item = (&'a Resources, impl Fn() -> Path)> {
        [("initContainers", &self.init_containers), ("containers", &self.containers)].into_iter().flat_map(
            move |(list, containers)| {
                let place = move |index| move || path().child(list).index(index);
                containers
                    .iter()
                    .enumerate()
                    .map(move |(index, container)| (&container.resources, place(index)))
            },
        )
    }

    pub(super) fn requests_over_limits(&self, path: &impl Fn() -> Path) -> Vec<FieldError> {
        const CAUSE: &str = "requests must not exceed its limits";
        let containers = self
            .each_container(path)
            .filter_map(|(own, path)| excess(&own.requests, &own.limits, path, CAUSE));
        let pod_level = self
            .pod_level
            .iter()
            .filter_map(|own| excess(&own.requests, &own.limits, || path().child("resources"), CAUSE));
        containers.chain(pod_level).collect()
    }
}

/// Returns an error that names the resources of which `amounts` has more than `bounds`.
pub(crate) fn excess(
    amounts: &ResourceList,
    bounds: &ResourceList,
    path: impl Fn() -> Path,
    cause: &str,
) -> Option<FieldError> {
    let over = amounts.iter().filter(|(name, amount)| bounds.get(*name).is_some_and(|bound| *amount > bound));
    let names: Vec<_> = over.map(|(name, _)| name).collect();
    (!names.is_empty()).then(|| FieldError::invalid(path(), names, cause))
}

pub(super) fn combine(
    into: &mut ResourceList,
    other: &ResourceList,
    merge: impl Fn(Quantity, Quantity) -> Quantity,
) {
    for (name, quantity) in other {
        into.entry(name.clone())
            .and_modify(|present| *present = merge(*present, *quantity))
            .or_insert(*quantity);
    }
}

pub(crate) fn fill(into: &mut ResourceList, defaults: &ResourceList) {
    combine(into, defaults, |present, _| present);
}

pub(crate) fn sum_by_resource<'a>(
    amounts: impl IntoIterator<Item = (&'a SmolStr, &'a Quantity)>,
) -> ResourceList {
    let mut sum = ResourceList::new();
    add(&mut sum, amounts);
    sum
}

/// A negative request earns no credit.
pub(crate) fn add<'a>(into: &mut ResourceList, other: impl IntoIterator<Item = (&'a SmolStr, &'a Quantity)>) {
    for (name, quantity) in other {
        let sum = into.entry(name.clone()).or_insert(Quantity::ZERO);
        *sum = sum.saturating_add((*quantity).max(Quantity::ZERO));
    }
}
