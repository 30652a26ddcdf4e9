//! The topology annotations of a pod template, read into a pod set's request.

use berth_api::field::{FieldError, Path};
use berth_api::gates::{Gate, Gates};
use berth_api::keys::{
    POD_INDEX_OFFSET, POD_SET_GROUP_NAME, PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY, SLICE_REQUIRED_TOPOLOGY,
    SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS, SLICE_SIZE, TOPOLOGY_SPREADING, UNCONSTRAINED_TOPOLOGY,
};
use berth_api::spreading::{self, Spreading};
use berth_api::v1beta2::{PodSetTopologyRequest, PodsetSliceRequiredTopologyConstraint as Layer};
use berth_api::{Map, SmolStr, names};
use serde_json::Value;

use crate::fingerprint::Fingerprint;
use crate::job_pod_set::{JobPodSet, Ranks};
use crate::json::{self, parse_bool};

/// The fields of a pod set that its topology request depends on.
pub(crate) struct TopologySubject<'a> {
    pub template: &'a Value,
    /// Where its object keeps the template, as a JSON pointer.
    pub pointer: &'a str,
    pub count: i32,
    pub ranks: &'a Ranks,
}

impl JobPodSet<'_> {
    pub(crate) fn topology(&self) -> TopologySubject<'_> {
        TopologySubject {
            template: &self.template,
            pointer: &self.origin,
            count: self.count,
            ranks: &self.ranks,
        }
    }

    /// A faulty request counts as none here. Drafting the Workload reports it.
    pub(crate) fn fingerprint(&self, gates: &Gates) -> Fingerprint {
        let may_ask = gates.enabled(Gate::TopologyAwareScheduling)
            && self.template["metadata"]["annotations"].is_object();
        let request = may_ask.then(|| topology_request(&self.topology(), gates).ok()?).flatten();
        Fingerprint::new(self.count, self.min_count, &self.template).with_topology(request.as_ref())
    }
}

impl TopologySubject<'_> {
    fn annotations_path(&self) -> Path {
        json::path(self.pointer).child("metadata.annotations")
    }

    /// The offset is not part of the request, so a stored job with an invalid one still gets its Workload.
    fn check_index_offset(&self) -> Option<FieldError> {
        let annotations = &self.template["metadata"]["annotations"];
        let text = annotations[POD_INDEX_OFFSET].as_str()?;
        let path = self.annotations_path().key(POD_INDEX_OFFSET);
        match text.parse::<i32>() {
            // In a pod set group, the workers' ranks already begin after the leader's.
            Ok(1..) if !annotations[POD_SET_GROUP_NAME].is_null() => Some(FieldError::forbidden(
                path,
                format!("may not be set together with {POD_SET_GROUP_NAME}"),
            )),
            Ok(0..) => None,
            _ => Some(FieldError::invalid(path, text, "must be a whole number from 0 to 2147483647")),
        }
    }
}

/// Returns every error in the annotations of one object's pod sets, including those of pod set groups.
pub(crate) fn check_topology(pod_sets: &[TopologySubject], gates: &Gates) -> Vec<FieldError> {
    let (mut errors, mut groups) = (Vec::new(), Map::<Vec<_>>::new());
    for pod_set in pod_sets {
        errors.extend(pod_set.check_index_offset());
        match topology_request(pod_set, gates) {
            Err(faults) => errors.extend(faults),
            Ok(Some(PodSetTopologyRequest {
                pod_set_group_name: Some(name), required, preferred, ..
            })) => {
                groups.entry(name).or_default().push((pod_set, (required, preferred)));
            }
            Ok(_) => {}
        }
    }
    for (name, members) in groups {
        let cause = match members.as_slice() {
            [(a, _), (b, _)] if a.count != 1 && b.count != 1 => {
                format!(
                    "one pod set of a group must have a single pod, but they have {} and {}",
                    a.count, b.count
                )
            }
            [(_, a), (_, b)] if a != b => {
                "both pod sets of a group must ask for the same topology in the same way".to_owned()
            }
            [(a, _), (b, _)]
                if !Spreading::agree(
                    spreading::annotation(a.template, gates),
                    spreading::annotation(b.template, gates),
                ) =>
            {
                spreading::DISAGREEMENT.to_owned()
            }
            [_, _] => continue,
            _ => format!("a group must have exactly 2 pod sets, but this has {}", members.len()),
        };
        errors.extend(members.iter().map(|(pod_set, _)| {
            FieldError::invalid(pod_set.annotations_path().key(POD_SET_GROUP_NAME), &name, &cause)
        }));
    }
    errors
}

/// The error list is never empty.
pub(crate) fn topology_request(
    pod_set: &TopologySubject,
    gates: &Gates,
) -> Result<Option<PodSetTopologyRequest>, Vec<FieldError>> {
    let annotations = json::read_within(pod_set.template, pod_set.pointer, "/metadata/annotations")
        .map_err(|error| vec![error])?;
    let path = pod_set.annotations_path();
    let mut reader = Reader { annotations, path, errors: Vec::new() };
    let request = PodSetTopologyRequest {
        required: reader.value(REQUIRED_TOPOLOGY, level),
        preferred: reader.value(PREFERRED_TOPOLOGY, level),
        unconstrained: reader.value(UNCONSTRAINED_TOPOLOGY, |text| unconstrained(text, gates)),
        pod_set_group_name: reader.value(POD_SET_GROUP_NAME, group_name),
        pod_set_slice_required_topology: reader.value(SLICE_REQUIRED_TOPOLOGY, level),
        pod_set_slice_size: reader.value(SLICE_SIZE, slice_size),
        podset_slice_required_topology_constraints: reader
            .value(SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS, |text| layers(text, gates))
            .unwrap_or_default(),
        pod_index_label: pod_set.ranks.index_label.clone(),
        sub_group_index_label: pod_set.ranks.sub_group_label.clone(),
        sub_group_count: pod_set.ranks.sub_group_count,
    };
    reader.check_combination(gates);
    if gates.enabled(Gate::TASTopologySpreading) {
        reader.value(TOPOLOGY_SPREADING, |text| Spreading::parse(text, request.required.is_some()));
    }
    let outer_layer = request.podset_slice_required_topology_constraints.first().map(|layer| layer.size);
    for (key, size) in
        [(SLICE_SIZE, request.pod_set_slice_size), (SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS, outer_layer)]
    {
        if let Some(size) = size.filter(|size| *size > pod_set.count) {
            let cause = format!("must not be greater than pod set count {}", pod_set.count);
            reader.errors.push(FieldError::invalid(reader.path.key(key), size.to_string(), cause));
        }
    }
    match reader.errors.is_empty() {
        true => Ok(Some(request).filter(|request| *request != PodSetTopologyRequest::default())),
        false => Err(reader.errors),
    }
}

struct Reader {
    annotations: Map<SmolStr>,
    path: Path,
    errors: Vec<FieldError>,
}

impl Reader {
    fn value<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = self.annotations.get(key)?;
        parse(text)
            .map_err(|cause| self.errors.push(FieldError::invalid(self.path.key(key), text, cause)))
            .ok()
    }

    fn check_combination(&mut self, gates: &Gates) {
        let has = |key: &str| self.annotations.contains_key(key);
        let mut forbid =
            |key, cause: String| self.errors.push(FieldError::forbidden(self.path.key(key), cause));
        let exclusive = [
            (PREFERRED_TOPOLOGY, REQUIRED_TOPOLOGY),
            (UNCONSTRAINED_TOPOLOGY, REQUIRED_TOPOLOGY),
            (UNCONSTRAINED_TOPOLOGY, PREFERRED_TOPOLOGY),
            (POD_SET_GROUP_NAME, SLICE_SIZE),
            (POD_SET_GROUP_NAME, SLICE_REQUIRED_TOPOLOGY),
            (POD_SET_GROUP_NAME, SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS),
            (SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS, SLICE_REQUIRED_TOPOLOGY),
            (SLICE_REQUIRED_TOPOLOGY_CONSTRAINTS, SLICE_SIZE),
        ];
        let is_allowed =
            |key: &str| key == POD_SET_GROUP_NAME && gates.enabled(Gate::TASGroupedPodSetSlicing);
        for (key, other) in
            exclusive.into_iter().filter(|(key, other)| has(key) && has(other) && !is_allowed(key))
        {
            forbid(key, format!("may not be set together with {other}"));
        }
        if has(POD_SET_GROUP_NAME) && !has(REQUIRED_TOPOLOGY) && !has(PREFERRED_TOPOLOGY) {
            forbid(POD_SET_GROUP_NAME, format!("needs {REQUIRED_TOPOLOGY} or {PREFERRED_TOPOLOGY}"));
        }
        if has(SLICE_SIZE) && !has(SLICE_REQUIRED_TOPOLOGY) {
            forbid(SLICE_SIZE, format!("needs {SLICE_REQUIRED_TOPOLOGY}"));
        }
        if has(SLICE_REQUIRED_TOPOLOGY) && !has(SLICE_SIZE) {
            let cause = format!("must be set together with {SLICE_REQUIRED_TOPOLOGY}");
            self.errors.push(FieldError::required(self.path.key(SLICE_SIZE), cause));
        }
    }
}

fn unconstrained(text: &str, gates: &Gates) -> Result<bool, String> {
    match parse_bool(text).ok_or("must be true or false")? {
        false if gates.enabled(Gate::TASRejectFalseUnconstrainedTopology) => {
            Err("must be true, or left out".to_owned())
        }
        value => Ok(value),
    }
}

fn level(text: &str) -> Result<SmolStr, String> {
    names::qualified_name(text).map(|()| text.into())
}

fn group_name(text: &str) -> Result<SmolStr, String> {
    match text.parse::<u64>() {
        Ok(_) => Err("must not be a number".to_owned()),
        Err(_) => Ok(text.into()),
    }
}

fn slice_size(text: &str) -> Result<i32, String> {
    text.parse().ok().filter(|size| *size > 0).ok_or("must be a whole number above 0".to_owned())
}

fn layers(text: &str, gates: &Gates) -> Result<Vec<Layer>, String> {
    if !gates.enabled(Gate::TASMultiLayerTopology) {
        return Err("needs the feature gate TASMultiLayerTopology".to_owned());
    }
    let layers: Vec<Layer> = serde_json::from_str(text)
        .map_err(|error| format!("must be a JSON list of topology and size: {error}"))?;
    if !(1..=3).contains(&layers.len()) {
        return Err("must have 1 to 3 layers".to_owned());
    }
    for (index, layer) in layers.iter().enumerate() {
        let outer = &layers[..index];
        names::qualified_name(&layer.topology).map_err(|cause| format!("[{index}].topology: {cause}"))?;
        if outer.iter().any(|other| other.topology == layer.topology) {
            return Err(format!("[{index}].topology: {} is repeated", layer.topology));
        }
        if layer.size < 1 || outer.last().is_some_and(|parent| parent.size % layer.size != 0) {
            return Err(format!(
                "[{index}].size: must be above 0 and divide the size of the layer before it"
            ));
        }
    }
    Ok(layers)
}
