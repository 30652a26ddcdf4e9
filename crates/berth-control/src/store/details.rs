//! What only some Workloads have, kept apart so that the others do not pay for it.

use berth_api::annotations::JobAnnotations;
use berth_api::config::{Settings, SourceKind};
use berth_api::gates::Gate;
use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_api::resource::Key;
use berth_api::v1beta2::{CheckState, PreemptionGatePosition, WorkloadSpec, WorkloadStatus};
use berth_api::{Map, SmolStr, Time, annotations, keys};
use berth_jobs::pods;
use berth_jobs::pods::POD;

use super::variants::VariantLink;
use super::workload::WorkloadEntry;
use crate::base::{Source, Target};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Details {
    /// Holds all its owners, unless the only one is its job.
    pub(crate) owners: Vec<OwnerReference>,
    /// Holds the values of the custom metric labels.
    pub(crate) metric_labels: Vec<SmolStr>,
    /// Holds the JSON of each pod set's template, only while it holds quota and has a Pending check.
    pub(crate) templates: Vec<Box<str>>,
    /// They come from its annotations, and are kept for as long as the templates.
    pub(crate) provisioning_parameters: Map<SmolStr>,
    pub(crate) is_group: bool,
    /// Holds the first pod among its owners, if pods are queued.
    pub(crate) pod_owner: Option<Key>,
    /// Holds the StatefulSet or LeaderWorkerSet that owns it, with its UID.
    pub(crate) serving: Option<(Target, SmolStr)>,
    /// Says which of that serving workload's groups it stands for.
    pub(crate) group_index: i32,
    /// For a slice of an elastic job, this is the name of the first.
    pub(crate) chain: Option<SmolStr>,
    pub(crate) replaces: Option<Key>,
    /// It is read from [`annotations::NEEDED_PODS`].
    pub(crate) needed_pods: Option<Map<i32>>,
    pub(crate) variant_link: Option<VariantLink>,
    /// It is empty if any flavor will do.
    pub(crate) allowed_flavors: Vec<SmolStr>,
    /// A management cluster has sent it here.
    pub(crate) is_copy: bool,
    /// It is empty while they have no effect.
    pub(crate) preemption_gates: Vec<SmolStr>,
    /// It is added to the priority, and is 0 while the annotation has no effect.
    pub(crate) boost: i32,
    /// Its labels keep it out of time-sharing.
    pub(crate) is_exempt_from_time_sharing: bool,
    /// The seconds that an administrator has added to its time limit.
    pub(crate) extension: i32,
    pub(crate) deleted_at: Option<Time>,
    /// They are kept only while preemption rules or topology spreading may ask for them.
    pub(crate) labels: Map<SmolStr>,
    /// The text of its own timeouts for its pods, while that has an effect.
    pub(crate) pods_ready_timeouts: SmolStr,
    /// The UID of the job that it had, if that was deleted without its dependents.
    pub(crate) former_job_uid: Option<SmolStr>,
    pub(crate) annotations: JobAnnotations,
    /// The text of its annotation with the prerequisites that are met.
    pub(crate) met: SmolStr,
    /// Says which other jobs it waits for. It is empty if there are none.
    pub(crate) awaits: SmolStr,
}

static NONE: Details = Details {
    owners: Vec::new(),
    metric_labels: Vec::new(),
    templates: Vec::new(),
    provisioning_parameters: Map::new(),
    is_group: false,
    pod_owner: None,
    serving: None,
    group_index: 0,
    chain: None,
    replaces: None,
    needed_pods: None,
    variant_link: None,
    allowed_flavors: Vec::new(),
    is_copy: false,
    preemption_gates: Vec::new(),
    boost: 0,
    is_exempt_from_time_sharing: false,
    extension: 0,
    deleted_at: None,
    labels: Map::new(),
    pods_ready_timeouts: SmolStr::new_static(""),
    former_job_uid: None,
    annotations: JobAnnotations::NONE,
    met: SmolStr::new_static(""),
    awaits: SmolStr::new_static(""),
};

impl Details {
    pub(super) fn read(
        key: &Key,
        metadata: &ObjectMeta,
        spec: &WorkloadSpec,
        status: &WorkloadStatus,
        has_job: bool,
        sources: &[Source],
        settings: &Settings,
    ) -> Option<Box<Self>> {
        let (owners, annotation) = (&metadata.owner_references, |key| metadata.annotations.get(key));
        let flagged = |key| annotation(key).is_some_and(|value| value == "true");
        let others = || owners.iter().filter(|_| !has_job);
        let serving = |owner: &OwnerReference| {
            let mut serving_workloads = sources.iter().filter(|source| matches!(source, Source::Serving(_)));
            let source =
                serving_workloads.find(|source| source.resource().is(&owner.api_version, &owner.kind))?;
            Some((source.at(&key.sibling(&owner.name)), owner.uid.clone()))
        };
        let pod =
            others().find(|owner| POD.is(&owner.api_version, &owner.kind) && pods::are_queued(settings));
        let has_slices = settings.gates.enabled(Gate::ElasticJobsViaWorkloadSlices);
        let is_slice = flagged(keys::ELASTIC_JOB) && has_slices;
        let may_replace_by_hand = owners.is_empty() && has_slices;
        let replaced = annotation(keys::WORKLOAD_SLICE_REPLACEMENT_FOR).and_then(|text| text.split_once('/'));
        let awaits_check = status.admission.is_some()
            && status.admission_checks.iter().any(|check| check.state == CheckState::Pending);
        let templates =
            spec.pod_sets.iter().take_while(|_| awaits_check).map(|it| it.template.to_string().into());
        let parameters =
            metadata.annotations.iter().take_while(|_| awaits_check).filter_map(|(key, value)| {
                Some((key.strip_prefix(keys::PROVISIONING_PREFIX)?.into(), value.clone()))
            });
        let allowed = annotation(keys::WORKLOAD_ALLOWED_FLAVORS)
            .filter(|_| settings.gates.enabled(Gate::ConcurrentAdmission));
        let allowed =
            allowed.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty());
        let obeys_gates = [Gate::MultiKueueOrchestratedPreemption, Gate::ConcurrentAdmission]
            .into_iter()
            .any(|gate| settings.gates.enabled(gate));
        let boost = annotation(keys::PRIORITY_BOOST).filter(|_| settings.gates.enabled(Gate::PriorityBoost));
        let time_sharing = settings.extras.time_sharing.as_ref();
        let variant_link = VariantLink::read(key, metadata, spec, status);
        let is_variant = matches!(variant_link, Some(VariantLink::Variant { .. }));
        let details = Self {
            boost: boost.and_then(|text| text.parse().ok()).unwrap_or(0),
            is_exempt_from_time_sharing: time_sharing
                .is_some_and(|it| !it.selector.matches(&metadata.labels)),
            extension: annotations::read("Workload", &metadata.annotations)
                .0
                .extension
                .map_or(0, u32::cast_signed),
            deleted_at: metadata.deletion_timestamp,
            annotations: if is_variant {
                JobAnnotations::NONE
            } else {
                JobAnnotations::of(&metadata.annotations)
            },
            met: annotation(annotations::AFTER_MET).cloned().unwrap_or_default(),
            awaits: SmolStr::default(),
            labels: match settings.gates.enabled(Gate::ConfigurablePreemptions)
                || settings.gates.enabled(Gate::TASTopologySpreading)
            {
                true => metadata.labels.clone(),
                false => Map::new(),
            },
            pods_ready_timeouts: berth_jobs::pods_ready_timeouts(metadata, &settings.gates),
            former_job_uid: metadata
                .labels
                .get(keys::JOB_UID_LABEL)
                .filter(|it| owners.is_empty() && !it.is_empty())
                .cloned(),
            is_copy: metadata.labels.contains_key(keys::MULTIKUEUE_ORIGIN_LABEL),
            preemption_gates: spec
                .preemption_gates
                .iter()
                .filter(|_| obeys_gates)
                .map(|gate| gate.name.clone())
                .collect(),
            variant_link,
            allowed_flavors: allowed.map(SmolStr::from).collect(),
            owners: if has_job && owners.len() == 1 { Vec::new() } else { owners.clone() },
            metric_labels: settings
                .custom_labels(SourceKind::Workload)
                .map(|it| it.value(metadata))
                .collect(),
            templates: templates.collect(),
            provisioning_parameters: parameters.collect(),
            is_group: flagged(keys::IS_GROUP_WORKLOAD),
            pod_owner: pod.map(|owner| key.sibling(&owner.name)),
            serving: others().find_map(serving),
            group_index: annotation(keys::COMPONENT_WORKLOAD_INDEX)
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            chain: is_slice.then(|| annotation(keys::WORKLOAD_SLICE_NAME).unwrap_or(&metadata.name).clone()),
            needed_pods: annotation(annotations::NEEDED_PODS)
                .filter(|_| is_slice)
                .map(|text| serde_json::from_str(text).unwrap_or_default()),
            replaces: replaced
                .map(|(namespace, name)| Key::new(namespace, name))
                .filter(|it| (is_slice || may_replace_by_hand) && it != key),
        };
        (details != NONE).then(|| Box::new(details))
    }

    pub(crate) fn stands_for_pods(&self) -> bool {
        self.pod_owner.is_some() || self.serving.is_some()
    }
}

impl WorkloadEntry {
    pub(crate) fn details(&self) -> &Details {
        self.details.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn boosted(&self, priority: i32) -> i32 {
        priority.saturating_add(self.details().boost)
    }

    /// Returns since when that preemption gate has been open.
    pub(crate) fn opened_at(&self, gate: &str) -> Option<Time> {
        let state = self.status.preemption_gates.iter().find(|state| state.name == gate)?;
        (state.position == PreemptionGatePosition::Open).then_some(state.last_transition_time)
    }

    /// Returns whether a preemption gate is closed. A variant's own does not count, since the engine orders the
    /// preemptions of a variant set.
    pub(crate) fn may_not_preempt(&self) -> bool {
        let mut gates = self.details().preemption_gates.iter();
        gates.any(|gate| gate != keys::CONCURRENT_ADMISSION_PREEMPTION_GATE && self.opened_at(gate).is_none())
    }

    pub(super) fn set_awaits(&mut self, message: SmolStr) {
        self.details.get_or_insert_with(|| Box::new(NONE.clone())).awaits = message;
    }

    /// A management cluster has decided when a copy may start.
    pub(crate) fn is_held_by_user(&self) -> bool {
        self.details().annotations.is_held() && !self.details().is_copy
    }

    /// Returns true if its user has asked to requeue the run, or to undo the timeout, that it is in now.
    pub(crate) fn is_to_be_requeued(&self) -> bool {
        let token = self.details().annotations.get(annotations::REQUEUE);
        token.is_some_and(|it| {
            *it == annotations::requeue_token(&self.uid, &self.status, self.has_timed_out())
        })
    }

    pub(super) fn allow_only(&mut self, flavor: SmolStr) {
        self.details.get_or_insert_with(|| Box::new(NONE.clone())).allowed_flavors = vec![flavor];
    }
}
