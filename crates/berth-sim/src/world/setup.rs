//! A seed picks its Configuration, queues and jobs here. Every timer must run out before a run counts as at rest.

use berth_api::annotations::{AFTER, AFTER_ANY, SUBMITTER};
use berth_testbed::fixtures::{self, With, named};
use berth_testbed::reference;
use serde_json::{Value, json};

use super::check_controller::CHECK;
use super::provisioning::PROVISIONING_CHECK;
use super::scripts::Script;
use super::{devices, nodes};
use crate::network::{Plant, Unwritable};
use crate::random::Random;
use crate::run::Features;
use crate::view::ELASTIC;

const FLAVORS: [&str; 3] = ["fast", "slow", "spare"];
pub(super) const CLASSES: [&str; 3] = ["low", "middle", "high"];
pub(super) const PRIORITY_LABEL: &str = "kueue.x-k8s.io/priority-class";

pub(crate) struct Setup {
    pub(crate) configuration: Value,
    /// The objects are in an order in which they can be created.
    pub(crate) objects: Vec<Value>,
    pub(crate) replicas: usize,
    /// This percentage of requests and watch events meets a fault.
    pub(crate) fault_rate: u32,
    pub(crate) waits_for_pods: bool,
    pub(crate) has_retention: bool,
    pub(crate) samples_usage: bool,
    /// Such a run has queued pods and elastic Jobs, which both wait behind scheduling gates.
    pub(super) has_gates: bool,
    pub(crate) queues: &'static [&'static str],
    pub(super) flavors: &'static [&'static str],
    /// The first flavor, all flavors or none have a topology.
    pub(super) topology_flavors: &'static [&'static str],
    /// A Workload is then evicted when no other host can take its pods.
    pub(crate) fails_fast: bool,
    /// A queue may join any of these cohorts. Without any, every queue stands alone.
    pub(super) cohorts: &'static [&'static str],
    has_checks: bool,
    /// Each device then belongs to one node, and neither they nor the claims change.
    pub(crate) has_node_devices: bool,
    pub(crate) features: Features,
    pub(crate) script: Option<Script>,
    pub(crate) unwritable: Option<Unwritable>,
}

impl Setup {
    pub(crate) fn new(seed: u64, random: &mut Random, features: Features, plant: Option<Plant>) -> Self {
        // Features draw from a generator of their own, so that adding one changes no run without it.
        let mut feature_random = Random::new(seed.rotate_left(32) ^ 2);
        let mut setup = Self {
            configuration: Value::Null,
            objects: Vec::new(),
            replicas: random.one_of([1, 1, 2]),
            fault_rate: random.one_of([3, 10, 20, 30]),
            waits_for_pods: random.percent(40),
            has_retention: random.percent(15),
            samples_usage: random.percent(10),
            queues: random.one_of([&["a"][..], &["a", "b"], &["a", "b"], &["a", "b"], &["a", "b", "c"]]),
            flavors: &FLAVORS[..random.one_of([1, 1, 2])],
            cohorts: random.one_of([&[][..], &["lab"], &["lab"], &["lab"], &["lab", "org"]]),
            has_checks: random.percent(35) || plant.is_some_and(Plant::needs_checks),
            has_gates: random.percent(40),
            has_node_devices: false,
            topology_flavors: &[],
            features,
            script: None,
            unwritable: Unwritable::choose(&mut Random::new(seed.rotate_left(32) ^ 1)),
            fails_fast: random.percent(80),
        };
        if features.variants {
            setup.flavors = &FLAVORS[..feature_random.one_of([2, 2, 3])];
        }
        if random.percent(40) || features.topology || features.waste {
            setup.topology_flavors = if random.percent(70) { setup.flavors } else { &setup.flavors[..1] };
        }
        if features.latest && !features.devices && setup.has_topology() && seed % 3 == 1 {
            (setup.has_node_devices, setup.features.devices) = (true, true);
        }
        setup.script = Script::choose(seed, setup.has_topology());
        if features.waste && !seed.is_multiple_of(4) {
            let scripts = [Script::MoveAJob, Script::MoveAJob, Script::ShrinkAJob, Script::TakeANodeOut];
            setup.script = Some(feature_random.one_of(scripts));
        }
        match setup.script {
            Some(Script::ResizeAnElasticJob | Script::ReplaceAGroupsPod | Script::ShrinkAJob) => {
                setup.has_gates = true
            }
            Some(Script::PreemptForFairSharing) => {
                (setup.queues, setup.cohorts) = (&["a", "b", "c"], &["lab"])
            }
            _ => {}
        }
        setup.configuration = setup.configure(random);
        setup.objects = setup.populate(random);
        if features.time {
            setup.add_time(Random::new(!seed));
        }
        if features.variants {
            setup.add_variants(matches!(plant, Some(Plant::IgnoresMigrationPolicy)), &mut feature_random);
        }
        if features.provisioning {
            setup.add_provisioning();
        }
        if setup.has_node_devices {
            setup.add_node_devices(&mut feature_random);
        } else if features.devices {
            setup.add_devices(&mut feature_random);
        }
        if features.serving {
            setup.add_serving();
        }
        if features.latest {
            setup.add_latest(&mut feature_random);
        }
        if features.users {
            setup.add_users(&mut feature_random);
        }
        if features.waste {
            setup.add_waste(&mut feature_random);
        }
        setup
    }

    pub(crate) fn is_unwritable(&self, workload: &Value) -> bool {
        self.unwritable.is_some() && Unwritable::affects(workload)
    }

    pub(super) fn has_topology(&self) -> bool {
        !self.topology_flavors.is_empty()
    }

    fn configure(&self, random: &mut Random) -> Value {
        let requeuing = json!({"backoffLimitCount": random.number(0..=1), "backoffBaseSeconds": 2,
            "timestamp": random.one_of(["Eviction", "Creation"])});
        let waiting =
            json!({"timeout": "4s", "blockAdmission": random.percent(25), "requeuingStrategy": requeuing});
        let strategies = random.one_of([
            &["LessThanOrEqualToFinalShare", "LessThanInitialShare"][..],
            &["LessThanOrEqualToFinalShare"],
            &["LessThanInitialShare"],
        ]);
        let needs_fair_sharing = self.script == Some(Script::PreemptForFairSharing);
        let retention = json!({"workloads": {"afterFinished": "3s", "afterDeactivatedByKueue": "5s"}});
        berth_api::config::blank().with(json!({
            "leaderElection": {"leaderElect": true, "leaseDuration": "9s", "renewDeadline": "7s", "retryPeriod": "3s"},
            "clientConnection": random.percent(15).then(|| json!({"qps": 8, "burst": 16})),
            "integrations": self.has_gates.then(|| json!({"frameworks": ["batch/job", "pod"]})),
            "featureGates": {"TASFailedNodeReplacementFailFast": self.fails_fast},
            "waitForPodsReady": self.waits_for_pods.then_some(waiting),
            "fairSharing": (random.percent(40) || needs_fair_sharing).then(|| json!({"preemptionStrategies": strategies})),
            "admissionFairSharing": self.samples_usage.then(|| json!({"usageHalfLifeTime": "30s", "usageSamplingInterval": "20s"})),
            "objectRetentionPolicies": self.has_retention.then_some(retention),
        }))
    }

    fn populate(&self, random: &mut Random) -> Vec<Value> {
        let mut objects: Vec<_> =
            (0..).zip(CLASSES).map(|(rank, name)| fixtures::priority_class(name, rank * 10)).collect();
        for name in self.flavors {
            let flavor = named("ResourceFlavor", name).with_spec(json!({"nodeLabels": {*name: "flavor"}}));
            objects.extend(if self.topology_flavors.contains(name) {
                [nodes::topology(name), flavor.with_spec(json!({"topologyName": name}))]
            } else {
                let node = reference("v1", "Node", "", name).labelled(name, "flavor");
                [node.with(json!({"status": {"capacity": {"cpu": "100"}}})), flavor]
            });
        }
        if self.has_topology() {
            objects.extend(nodes::first_nodes(self, random));
        }
        objects.extend(self.has_checks.then(|| fixtures::admission_check(CHECK)));
        objects.extend((self.cohorts.len() > 1).then(|| self.cohort(random)));
        for name in self.queues {
            objects.extend([self.cluster_queue(name, random), fixtures::local_queue(name)]);
        }
        objects
    }

    /// Returns the Cohort `lab`, whose parent is `org`.
    pub(super) fn cohort(&self, random: &mut Random) -> Value {
        named("Cohort", "lab")
            .with_spec(json!({"parentName": "org", "resourceGroups": self.quotas(true, random)}))
    }

    pub(super) fn quotas(&self, has_parent: bool, random: &mut Random) -> Value {
        // With a topology, room runs out about as often as quota.
        let scale = if self.has_topology() { 2 } else { 1 };
        let cores: Vec<_> =
            self.flavors.iter().map(|name| (*name, scale * random.one_of([0, 1, 2, 2, 3, 4]))).collect();
        let mut groups = fixtures::quotas(&cores);
        for (index, (_, nominal)) in cores.into_iter().enumerate().filter(|_| has_parent) {
            let limits = json!({
                "borrowingLimit": random.percent(20).then(|| random.number(0..=2).to_string()),
                "lendingLimit": random.percent(20).then(|| random.number(0..=nominal).to_string()),
            });
            let quota = &mut groups[0]["flavors"][index]["resources"][0];
            *quota = quota.take().with(limits);
        }
        if self.features.devices {
            devices::add_quotas(&mut groups, has_parent, random);
        }
        groups
    }

    pub(super) fn checks(&self, random: &mut Random) -> Value {
        let rule = |name: &str, random: &mut Random| {
            json!({"name": name}).with(json!({"onFlavors": random.percent(30).then_some([FLAVORS[0]])}))
        };
        let mut rules =
            Vec::from_iter(Some(rule(CHECK, random)).filter(|_| self.has_checks && random.percent(75)));
        if self.features.provisioning && random.percent(85) {
            rules.push(rule(PROVISIONING_CHECK, random));
        }
        json!((!rules.is_empty()).then(|| json!({"admissionChecks": rules})))
    }

    pub(super) fn cohort_name(&self, random: &mut Random) -> Option<&'static str> {
        random.any(self.cohorts.iter().copied())
    }

    fn cluster_queue(&self, name: &str, random: &mut Random) -> Value {
        let reclaim = random.one_of(["Never", "LowerPriority", "Any", "Any"]);
        let preemption = json!({
            "withinClusterQueue": random.one_of(["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]),
            "reclaimWithinCohort": reclaim,
            "borrowWithinCohort": (reclaim != "Never" && random.percent(25)).then(|| json!({"policy": "LowerPriority"})),
        });
        let [borrow, preempt] = [(); 2].map(|()| random.one_of(["MayStopSearch", "TryNextFlavor"]));
        fixtures::cluster_queue(name, &[]).with_spec(json!({
            "cohortName": self.cohort_name(random),
            "resourceGroups": self.quotas(!self.cohorts.is_empty(), random),
            "queueingStrategy": if random.percent(20) { "StrictFIFO" } else { "BestEffortFIFO" },
            "preemption": preemption,
            "flavorFungibility": {"whenCanBorrow": borrow, "whenCanPreempt": preempt},
            "fairSharing": random.percent(30).then(|| json!({"weight": random.one_of(["0", "500m", "2"])})),
            "admissionScope": self.samples_usage.then(|| json!({"admissionMode": "UsageBasedAdmissionFairSharing"})),
            "admissionChecksStrategy": self.checks(random),
        }))
    }

    pub(super) fn job(&self, name: &str, random: &mut Random) -> Value {
        let sizes = if self.has_topology() { [1, 2, 2, 2, 3, 4] } else { [1, 1, 1, 2, 2, 3] };
        let (queue, pods) = (random.any(self.queues).copied().unwrap_or_default(), random.one_of(sizes));
        // Some never end, so that there are Workloads left to wait at rest.
        let runtime =
            if random.percent(55) { "100h".to_owned() } else { format!("{}ms", random.number(500..=6000)) };
        let is_elastic = self.has_gates && random.percent(65);
        let annotations = json!({
            ELASTIC: is_elastic.then_some("true"),
            "berth/sandbox-runtime": runtime,
            "berth/sandbox-exit-code": random.percent(10).then_some("1"),
            "kueue.x-k8s.io/job-min-parallelism": (pods > 1 && !is_elastic && random.percent(30)).then_some("1"),
        });
        let labels = json!({
            PRIORITY_LABEL: random.one_of(CLASSES),
            "kueue.x-k8s.io/max-exec-time-seconds": random.percent(8).then(|| random.number(1..=6).to_string()),
        });
        let mut job = fixtures::job(name, queue, pods)
            .with(json!({"metadata": {"labels": labels, "annotations": annotations}}));
        job["spec"]["completions"] =
            json!(pods + if is_elastic { random.number(1..=3) } else { random.percent(25).into() });
        job["spec"]["backoffLimit"] = json!(0);
        if self.has_topology() {
            // The Job must outlive a pod that is failed with its host.
            job["spec"]["backoffLimit"] = json!(random.one_of([0, 2, 2]));
            job["spec"]["completionMode"] =
                json!(if !is_elastic && random.percent(40) { "Indexed" } else { "NonIndexed" });
            job["spec"]["template"]["metadata"] =
                json!({"annotations": nodes::request(pods, is_elastic, random)});
        }
        if random.percent(25) {
            let shutdown = format!("{}ms", random.number(1000..=4000));
            job["spec"]["template"]["metadata"]["annotations"]["berth/sandbox-shutdown"] = shutdown.into();
        }
        let pod = &mut job["spec"]["template"]["spec"];
        pod["containers"][0]["resources"]["requests"]["cpu"] = json!(random.one_of(["1", "1", "1", "2"]));
        if self.waits_for_pods && random.percent(20) {
            pod["nodeSelector"] = json!({"nowhere": "true"});
        }
        if self.features.devices && random.percent(70) {
            pod["resourceClaims"] = devices::resource_claims(random);
        }
        if self.features.users {
            job = job.annotated(SUBMITTER, random.one_of(["ada", "ada", "bob"]));
            if random.percent(40) {
                job = job.annotated(
                    random.one_of([AFTER, AFTER, AFTER_ANY]),
                    &format!("j{}", random.number(0..=2)),
                );
            }
        }
        if self.features.latest {
            job = super::latest::grow_in_part(job);
        }
        if self.features.latest && self.has_topology() {
            job = super::latest::spread(job);
        }
        if self.features.waste {
            job = super::waste::let_yield(job);
        }
        if self.features.time { super::time::limit(job, random) } else { job }
    }
}

/// Returns a CRD without a schema, which stands in for another project's.
pub(super) fn custom_resource_definition(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}")).with_spec(
        json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}),
    )
}
