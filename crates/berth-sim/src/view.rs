//! The view holds the stored objects as plain JSON, so that no checker depends on Berth's types or rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_sandbox::Change;
use serde_json::Value;

pub(crate) const JOBS: &str = "jobs.batch";
pub(crate) const PODS: &str = "pods";
pub(crate) const NODES: &str = "nodes";
pub(crate) const TOPOLOGIES: &str = "topologies.kueue.x-k8s.io";
pub(crate) const WORKLOADS: &str = "workloads.kueue.x-k8s.io";
pub(crate) const LOCAL_QUEUES: &str = "localqueues.kueue.x-k8s.io";
pub(crate) const CLUSTER_QUEUES: &str = "clusterqueues.kueue.x-k8s.io";
pub(crate) const COHORTS: &str = "cohorts.kueue.x-k8s.io";
pub(crate) const PROVIDERS: &str = "capacityproviders.kueue.x-k8s.io";
pub(crate) const FLAVORS: &str = "resourceflavors.kueue.x-k8s.io";
pub(crate) const CHECKS: &str = "admissionchecks.kueue.x-k8s.io";
pub(crate) const CLASSES: &str = "workloadpriorityclasses.kueue.x-k8s.io";
pub(crate) const PROVISIONING_CONFIGS: &str = "provisioningrequestconfigs.kueue.x-k8s.io";
pub(crate) const PROVISIONING_REQUESTS: &str = "provisioningrequests.autoscaling.x-k8s.io";
pub(crate) const POD_TEMPLATES: &str = "podtemplates";
pub(crate) const DEVICE_CLASSES: &str = "deviceclasses.resource.k8s.io";
pub(crate) const CLAIM_TEMPLATES: &str = "resourceclaimtemplates.resource.k8s.io";
pub(crate) const RESOURCE_SLICES: &str = "resourceslices.resource.k8s.io";
pub(crate) const DEPLOYMENTS: &str = "deployments.apps";
pub(crate) const STATEFUL_SETS: &str = "statefulsets.apps";
pub(crate) const LEADER_WORKER_SETS: &str = "leaderworkersets.leaderworkerset.x-k8s.io";
pub(crate) const CPU: &str = "cpu";
/// Devices are charged to this resource.
pub(crate) const GPU: &str = "example.com/gpu";
/// A serving object selects its pods by this label, whose value is the object's name.
pub(crate) const APP_LABEL: &str = "app";
pub(crate) const GROUP_INDEX_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
pub(crate) const ELASTIC: &str = "kueue.x-k8s.io/elastic-job";
const WORKLOAD_NAME: &str = "kueue.x-k8s.io/workload";
const SLICE_NAME: &str = "kueue.x-k8s.io/workload-slice-name";
pub(crate) const GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";

/// Objects are keyed by resource and name, since a run uses one namespace.
#[derive(Default)]
pub(crate) struct View(BTreeMap<Arc<str>, BTreeMap<String, Arc<Value>>>);

impl View {
    pub(crate) fn follow(&mut self, change: &Change) {
        let objects = self.0.entry(change.resource.clone()).or_default();
        match (&change.old, &change.new) {
            (_, Some(new)) => objects.insert(new.name().to_owned(), new.clone()),
            (old, None) => old.as_ref().and_then(|old| objects.remove(old.name())),
        };
    }

    pub(crate) fn all<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.0.get(resource).into_iter().flat_map(|objects| objects.values().map(Arc::as_ref))
    }

    pub(crate) fn get(&self, resource: &str, name: &str) -> Option<&Value> {
        self.0.get(resource)?.get(name).map(Arc::as_ref)
    }

    pub(crate) fn owned_by<'a>(
        &'a self,
        resource: &str,
        owner: &'a Value,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        let uid = &owner["metadata"]["uid"];
        self.all(resource).filter(move |object| object.owner()["uid"] == *uid)
    }

    pub(crate) fn job_of(&self, object: &Value) -> Option<&Value> {
        let owner = object.owner();
        self.get(JOBS, owner["name"].text()).filter(|job| job["metadata"]["uid"] == owner["uid"])
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = (&Value, Reservation<'_>)> {
        let all = || self.all(WORKLOADS).filter_map(|workload| Some((workload, workload.reservation()?)));
        // A slice hands its quota over to the one that replaces it, and a variant to its parent.
        all().filter(move |(workload, reservation)| match workload.is_variant() {
            true => self.parent_of(workload).is_some_and(|parent| {
                !parent.is("Finished")
                    && parent.reservation().is_none_or(|it| it.flavor != reservation.flavor)
            }),
            false => !all().any(|(other, _)| other.replaces() == Some(workload.name())),
        })
    }

    /// Returns the Workload whose quota this one takes over: the slice that it replaces, or the variant in use.
    pub(crate) fn predecessor<'a>(&'a self, workload: &'a Value) -> Option<&'a Value> {
        workload.replaces().map_or_else(|| self.variant_in_use(workload), |name| self.get(WORKLOADS, name))
    }

    pub(crate) fn inheritance<'a>(&'a self, workload: &'a Value) -> Option<Reservation<'a>> {
        self.predecessor(workload)?.reservation()
    }

    pub(crate) fn parent_of(&self, variant: &Value) -> Option<&Value> {
        let owner = variant.owner();
        self.get(WORKLOADS, owner["name"].text()).filter(|parent| parent["metadata"]["uid"] == owner["uid"])
    }

    pub(crate) fn variant_in_use<'a>(&'a self, parent: &'a Value) -> Option<&'a Value> {
        let flavor = parent.reservation().filter(|_| parent.is_parent())?.flavor;
        self.owned_by(WORKLOADS, parent).find(|variant| variant.allowed_flavor() == Some(flavor))
    }

    /// Returns every Deployment, StatefulSet and LeaderWorkerSet.
    pub(crate) fn serving_objects(&self) -> impl Iterator<Item = &Value> {
        [DEPLOYMENTS, STATEFUL_SETS, LEADER_WORKER_SETS].into_iter().flat_map(|resource| self.all(resource))
    }

    pub(crate) fn serving_owner(&self, workload: &Value) -> Option<&Value> {
        let owners = &workload["metadata"]["ownerReferences"];
        self.serving_objects().find(|it| owners.items().any(|owner| owner["uid"] == it["metadata"]["uid"]))
    }

    pub(crate) fn members<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Value> {
        self.all(PODS).filter(move |pod| pod.group() == Some(group))
    }

    pub(crate) fn has_flavor_of(&self, workload: &Value) -> bool {
        workload.reservation().is_some_and(|reservation| self.get(FLAVORS, reservation.flavor).is_some())
    }
}

/// A Workload holds this much quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Reservation<'a> {
    pub(crate) queue: &'a str,
    pub(crate) flavor: &'a str,
    pub(crate) pods: i64,
    pub(crate) cores: i64,
    pub(crate) devices: i64,
}

impl Reservation<'_> {
    pub(crate) fn amount(&self, resource: &str) -> i64 {
        if resource == GPU { self.devices } else { self.cores }
    }
}

pub(crate) trait Read {
    fn json(&self) -> &Value;

    fn text(&self) -> &str {
        self.json().as_str().unwrap_or_default()
    }

    /// Reads a number or a whole quantity.
    fn number(&self) -> Option<i64> {
        self.json().as_i64().or_else(|| self.text().parse().ok())
    }

    /// Reads a share of capacity too, such as `1500m`.
    fn thousandths(&self) -> Option<i64> {
        self.number().map(|whole| whole * 1000).or_else(|| self.text().strip_suffix('m')?.parse().ok())
    }

    fn int(&self) -> i64 {
        self.number().unwrap_or(0)
    }

    fn items(&self) -> std::slice::Iter<'_, Value> {
        self.json().as_array().map_or(&[][..], Vec::as_slice).iter()
    }

    fn name(&self) -> &str {
        self.json()["metadata"]["name"].text()
    }

    fn label(&self, key: &str) -> &str {
        self.json()["metadata"]["labels"][key].text()
    }

    /// Returns the flavor that a pod's spec selects. Its name is the label's key, since a node may have several.
    fn selected_flavor(&self) -> &str {
        let mut selector = self.json()["nodeSelector"].as_object().into_iter().flatten();
        selector.find(|(_, value)| *value == "flavor").map_or("", |(name, _)| name)
    }

    fn owner(&self) -> &Value {
        &self.json()["metadata"]["ownerReferences"][0]
    }

    fn is_deleting(&self) -> bool {
        !self.json()["metadata"]["deletionTimestamp"].is_null()
    }

    /// Returns the condition if it is true.
    fn condition(&self, kind: &str) -> Option<&Value> {
        self.json()["status"]["conditions"].items().find(|it| it["type"] == kind && it["status"] == "True")
    }

    fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some()
    }

    /// Returns whether a Job or Workload is neither finished nor being deleted.
    fn is_live(&self) -> bool {
        !self.is_deleting() && !["Finished", "Complete", "Failed"].iter().any(|kind| self.is(kind))
    }

    fn is_elastic(&self) -> bool {
        self.json()["metadata"]["annotations"][ELASTIC] == "true"
    }

    /// Returns the name of the slice that this one replaces.
    fn replaces(&self) -> Option<&str> {
        let key = &self.json()["metadata"]["annotations"]["kueue.x-k8s.io/workload-slice-replacement-for"];
        key.as_str()?.strip_prefix("default/")
    }

    /// Returns the name by which a Workload's pods refer to it. All slices of a job share it.
    fn known_as(&self) -> &str {
        self.json()["metadata"]["annotations"][SLICE_NAME].as_str().unwrap_or(self.name())
    }

    /// Returns the Workload whose admission started a pod.
    fn workload_name(&self) -> Option<&str> {
        let annotations = &self.json()["metadata"]["annotations"];
        annotations[SLICE_NAME].as_str().or(annotations[WORKLOAD_NAME].as_str())
    }

    fn is_parent(&self) -> bool {
        self.label("kueue.x-k8s.io/concurrent-admission-parent") == "true"
    }

    /// Returns the one flavor that a variant may use.
    fn allowed_flavor(&self) -> Option<&str> {
        self.json()["metadata"]["annotations"]["kueue.x-k8s.io/workload-allowed-resource-flavors"].as_str()
    }

    fn is_variant(&self) -> bool {
        self.allowed_flavor().is_some()
    }

    /// Returns a ClusterQueue's rule for moving jobs, which is null without concurrent admission.
    fn migration(&self) -> &Value {
        &self.json()["spec"]["concurrentAdmissionPolicy"]["migration"]
    }

    /// Returns the name of the ResourceClaimTemplate that a Workload's pods claim.
    fn claim_template(&self) -> Option<&str> {
        self.pod_set()["template"]["spec"]["resourceClaims"][0]["resourceClaimTemplateName"].as_str()
    }

    /// Returns the message of a Workload's QuotaReserved condition.
    fn reason_for_waiting(&self) -> &str {
        let mut conditions = self.json()["status"]["conditions"].items();
        conditions.find(|it| it["type"] == "QuotaReserved").map_or("", |it| it["message"].text())
    }

    fn replicas(&self) -> i64 {
        self.json()["spec"]["replicas"].int()
    }

    fn serving_template(&self) -> &Value {
        let spec = &self.json()["spec"];
        spec.get("template").unwrap_or(&spec["leaderWorkerTemplate"]["workerTemplate"])
    }

    /// Returns the name of the serving object that a pod was made for.
    fn app(&self) -> Option<&str> {
        self.json()["metadata"]["labels"][APP_LABEL].as_str()
    }

    /// Returns whether a pod is one of a StatefulSet or LeaderWorkerSet, which give their pods an index.
    fn is_in_serving_group(&self) -> bool {
        ["apps.kubernetes.io/pod-index", GROUP_INDEX_LABEL].iter().any(|key| !self.label(key).is_empty())
    }

    /// Returns whether a Workload was made for a StatefulSet or LeaderWorkerSet.
    fn is_for_serving_group(&self) -> bool {
        !self.is_variant()
            && ["statefulset-", "leaderworkerset-"].iter().any(|it| self.name().starts_with(it))
    }

    fn stands_for_pods(&self) -> bool {
        self.owner()["kind"] == "Pod"
    }

    fn is_queued_pod(&self) -> bool {
        self.json()["metadata"]["labels"]["kueue.x-k8s.io/managed"] == "true"
    }

    fn group(&self) -> Option<&str> {
        let metadata = &self.json()["metadata"];
        metadata["labels"][GROUP_LABEL].as_str().or(metadata["annotations"][GROUP_LABEL].as_str())
    }

    fn group_size(&self) -> i64 {
        self.json()["metadata"]["annotations"]["kueue.x-k8s.io/pod-group-total-count"].number().unwrap_or(1)
    }

    fn is_gated(&self) -> bool {
        self.json()["spec"]["schedulingGates"].items().len() > 0
    }

    fn has_ended(&self) -> bool {
        matches!(self.json()["status"]["phase"].text(), "Succeeded" | "Failed")
    }

    /// Returns whether a pod has failed or is being deleted, so that it needs a replacement.
    fn needs_replacement(&self) -> bool {
        let phase = &self.json()["status"]["phase"];
        phase == "Failed" || (self.is_deleting() && phase != "Succeeded")
    }

    fn is_suspended(&self) -> bool {
        self.json()["spec"]["suspend"] == true
    }

    /// Returns how many pods a Job runs at once.
    fn pods_at_once(&self) -> i64 {
        self.json()["spec"]["parallelism"].int().min(self.json()["spec"]["completions"].int())
    }

    fn pod_set(&self) -> &Value {
        &self.json()["spec"]["podSets"][0]
    }

    /// Reads a pod set or a Job's spec, which both have a template.
    fn cores_per_pod(&self) -> i64 {
        self.json()["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"].int()
    }

    /// Returns a Workload's pods, less the reclaimable ones.
    fn needed_pods(&self) -> i64 {
        let (count, object) = (self.pod_set()["count"].int(), self.json());
        let noted = object["metadata"]["annotations"]["berth-needed-pods"].text();
        let noted: Value = serde_json::from_str(noted).unwrap_or_default();
        let least = if object["status"]["admission"].is_null() { i64::MIN } else { noted["main"].int() };
        (count - object["status"]["reclaimablePods"][0]["count"].int()).max(least.min(count))
    }

    fn assignment(&self) -> &Value {
        &self.json()["status"]["admission"]["podSetAssignments"][0]
    }

    fn reservation(&self) -> Option<Reservation<'_>> {
        (self.is("QuotaReserved") && !self.is("Finished")).then(|| {
            let granted = self.assignment()["count"].int();
            let pods = granted.min(self.needed_pods());
            Reservation {
                queue: self.json()["status"]["admission"]["clusterQueue"].text(),
                flavor: self.assignment()["flavors"]["cpu"].text(),
                pods,
                cores: pods * self.pod_set().cores_per_pod(),
                devices: self.assignment()["resourceUsage"][GPU].int() * pods / granted.max(1),
            }
        })
    }

    fn checks(&self) -> std::slice::Iter<'_, Value> {
        self.json()["status"]["admissionChecks"].items()
    }

    /// Returns each flavor of a ClusterQueue or Cohort with its quotas, of which the first is for cores.
    fn quotas(&self) -> impl Iterator<Item = (&str, &Value)> {
        let in_force = self.json()["status"].get("effectiveQuotas").unwrap_or(&self.json()["spec"]);
        let flavors = in_force["resourceGroups"][0]["flavors"].items();
        flavors.map(|flavor| (flavor["name"].text(), &flavor["resources"]))
    }

    fn check_rules(&self) -> std::slice::Iter<'_, Value> {
        self.json()["spec"]["admissionChecksStrategy"]["admissionChecks"].items()
    }

    fn is_stopped(&self) -> bool {
        self.json()["spec"]["stopPolicy"].text().starts_with("Hold")
    }
}

impl Read for Value {
    fn json(&self) -> &Value {
        self
    }
}
