//! Defaults and refusals.

use berth_api::KueueVersion;
use berth_api::gates::{Gate, Gates};
use berth_jobs::{Job, RunState, WebhookContext};
use serde_json::{Value, json};

use crate::{
    ELASTIC, SAMPLES, annotated, assert_refused, created, created_in, kind_of, read, refusal, sample, with,
};

const QUEUE: &str = "kueue.x-k8s.io/queue-name";
const CLASS: &str = "kueue.x-k8s.io/priority-class";
const TIME: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const PREBUILT: &str = "kueue.x-k8s.io/prebuilt-workload-name";
const GROUP: &str = "kueue.x-k8s.io/podset-group-name";
const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";

fn labelled(job: Value, key: &str, value: Option<&str>) -> Value {
    with(job, json!({"metadata": {"labels": {key: value}}}))
}

#[test]
fn a_job_of_any_kind_is_suspended_if_it_is_queued_and_untouched_if_not() {
    for job in SAMPLES.iter().filter(|object| object["kind"] != "TrainingRuntime") {
        let (queued, unqueued) = (created(job.clone()), labelled(job.clone(), QUEUE, None));
        assert_eq!(
            (read(&queued).state, refusal(&queued, None)),
            (RunState::Suspended, String::new()),
            "{job}"
        );
        assert_eq!(created(unqueued.clone()), unqueued);
        let child = created_in(
            job.clone(),
            WebhookContext { has_managed_ancestor: true, ..WebhookContext::default() },
        );
        assert_eq!(read(&child).state, RunState::Running);
    }
}

#[test]
fn the_default_queue_takes_a_job_that_stands_alone_in_a_managed_namespace() {
    let bare = labelled(sample("Job"), QUEUE, None);
    let queue = |job, namespace_in_scope| {
        read(&created_in(
            job,
            WebhookContext { namespace_in_scope, has_default_queue: true, ..WebhookContext::default() },
        ))
        .queue
    };
    assert_eq!(queue(bare.clone(), true), "default");
    assert_eq!(queue(bare.clone(), false), "");
    let owner = json!({"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachine", "name": "m", "uid": "u", "controller": true});
    assert_eq!(queue(with(bare, json!({"metadata": {"ownerReferences": [owner]}})), true), "");
}

#[test]
fn labels_are_checked_and_some_are_fixed_while_a_job_runs() {
    for (key, value) in [(QUEUE, "Not_A_Name"), (TIME, "0"), (TIME, "soon"), (PREBUILT, "Not_A_Name")] {
        assert_refused(labelled(sample("Job"), key, Some(value)), &format!("metadata.labels[{key}]"));
    }
    for kind in ["Job", "RayCluster", "Sandbox"] {
        let (running, suspended) = (sample(kind), created(sample(kind)));
        for (key, value) in [
            (QUEUE, Some("other")),
            (QUEUE, None),
            (TIME, Some("5")),
            (CLASS, Some("high")),
            (PREBUILT, Some("w")),
        ] {
            assert!(
                refusal(&labelled(running.clone(), key, value), Some(&running)).contains(key),
                "{kind} {key}"
            );
            assert_eq!(refusal(&labelled(suspended.clone(), key, value), Some(&suspended)), "");
        }
        assert!(refusal(&suspended, Some(&labelled(suspended.clone(), CLASS, Some("high")))).contains(CLASS));
    }
}

#[test]
fn a_stored_fault_does_not_block_other_changes() {
    let stored = with(sample("SparkApplication"), json!({"spec": {"mode": "client"}}));
    assert_eq!(refusal(&with(stored.clone(), json!({"spec": {"suspend": true}})), Some(&stored)), "");
}

#[test]
fn what_cannot_be_sized_is_refused() {
    let group = |name: String| {
        with(sample("RayCluster")["spec"]["workerGroupSpecs"][0].clone(), json!({"groupName": name}))
    };
    let groups =
        |names: Vec<String>| json!({"workerGroupSpecs": names.into_iter().map(group).collect::<Vec<_>>()});
    let numbered = |count| groups((0..count).map(|index| format!("g{index}")).collect());
    let cases = [
        ("RayCluster", json!({"enableInTreeAutoscaling": true}), "spec.enableInTreeAutoscaling"),
        (
            "RayService",
            json!({"rayClusterConfig": {"enableInTreeAutoscaling": true}}),
            "spec.rayClusterConfig.enableInTreeAutoscaling",
        ),
        ("RayCluster", groups(vec!["head".into()]), "spec.workerGroupSpecs[0].groupName"),
        ("RayCluster", groups(vec!["a".into(), "A".into()]), "spec.workerGroupSpecs[1].template"),
        ("RayCluster", numbered(18), "spec.workerGroupSpecs"),
        ("RayJob", json!({"rayClusterSpec": numbered(17)}), "spec.rayClusterSpec.workerGroupSpecs"),
        ("RayJob", json!({"shutdownAfterJobFinishes": null}), "spec.shutdownAfterJobFinishes"),
        ("RayJob", json!({"clusterSelector": {"a": "b"}}), "spec.clusterSelector"),
        ("RayJob", json!({"rayClusterSpec": null}), "spec.rayClusterSpec"),
        ("SparkApplication", json!({"mode": "client"}), "spec.mode"),
        (
            "SparkApplication",
            json!({"dynamicAllocation": {"enabled": true}}),
            "spec.dynamicAllocation.enabled",
        ),
        ("SparkApplication", json!({"driver": {"memory": "lots"}}), "spec.driver.memory"),
        ("VirtualMachine", json!({"instancetype": {"name": "large"}}), "spec.instancetype"),
    ];
    for (kind, spec, field) in cases {
        let job = with(sample(kind), json!({"spec": spec}));
        assert_eq!(refusal(&labelled(job.clone(), QUEUE, None), None), "");
        assert_refused(job, field);
    }
    assert_refused(labelled(sample("JAXJob"), PREBUILT, Some("w")), &format!("metadata.labels[{PREBUILT}]"));
}

#[test]
fn a_rayjob_on_an_existing_cluster_is_left_alone() {
    let job =
        with(sample("RayJob"), json!({"spec": {"rayClusterSpec": null, "clusterSelector": {"a": "b"}}}));
    assert_eq!((created(job.clone()), refusal(&job, None)), (job.clone(), String::new()));
    assert!(read(&job).ignored);
}

#[test]
fn a_job_that_lacks_a_part_may_wait_but_not_run() {
    let lacking = with(sample("Sandbox"), json!({"spec": {"podTemplate": null}}));
    let waiting = created(lacking.clone());
    assert_eq!(refusal(&waiting, None), "");
    assert_eq!(read(&waiting).fault.as_deref(), Some("spec.podTemplate: Required value: a pod template"));
    assert!(refusal(&lacking, Some(&waiting)).contains("spec.podTemplate"));
}

#[test]
fn only_some_kinds_can_be_elastic_and_their_templates_are_gated() {
    let elastic = |kind| created(annotated(sample(kind), ELASTIC, "true"));
    for (kind, gates) in [("Job", 1), ("RayCluster", 2), ("RayService", 2), ("RayJob", 0)] {
        let job = elastic(kind);
        assert_eq!(job["spec"].to_string().matches(ELASTIC).count(), gates, "{kind}");
        assert_eq!((refusal(&job, None).as_str(), read(&job).slice_extra()), ("", Some("0")));
        assert_eq!(read(&sample(kind)).slice_extra(), None);
    }
    assert_refused(elastic("JobSet"), &format!("metadata.annotations[{ELASTIC}]"));
    assert!(refusal(&annotated(sample("RayCluster"), ELASTIC, "true"), None).contains("schedulingGates"));
}

#[test]
fn a_pod_set_group_is_one_leader_and_its_workers_on_the_same_level() {
    let role = |level: &str, replicas: i32| json!({"replicas": replicas, "template": {"metadata": {"annotations": {GROUP: "g", REQUIRED: level}}}});
    let refused = |roles| refusal(&with(sample("MPIJob"), json!({"spec": {"mpiReplicaSpecs": roles}})), None);
    assert_eq!(refused(json!({"Launcher": role("rack", 1), "Worker": role("rack", 3)})), "");
    assert!(
        refused(json!({"Launcher": role("rack", 2), "Worker": role("rack", 3)})).contains("a single pod")
    );
    assert!(
        refused(json!({"Launcher": role("block", 1), "Worker": role("rack", 3)}))
            .contains("the same topology")
    );
    let alone = refused(json!({"Worker": role("rack", 3)}));
    assert!(
        alone.starts_with(&format!("spec.mpiReplicaSpecs[Worker].template.metadata.annotations[{GROUP}]")),
        "{alone}"
    );
}

#[test]
fn workers_count_from_one_beside_a_launcher_that_works() {
    let offset = |spec| {
        let job = created(with(sample("MPIJob"), json!({"spec": spec})));
        job["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["metadata"]["annotations"]["kueue.x-k8s.io/pod-index-offset"].clone()
    };
    assert_eq!(offset(json!({"runLauncherAsWorker": true})), "1");
    assert_eq!(offset(json!({})), Value::Null);
    let grouped = json!({"Launcher": {"template": {"metadata": {"annotations": {GROUP: "g"}}}}});
    assert_eq!(offset(json!({"runLauncherAsWorker": true, "mpiReplicaSpecs": grouped})), Value::Null);
}

#[test]
fn without_its_gate_only_ray_and_spark_may_leave_their_queue_while_they_run() {
    let gates = Some("ValidateRayAndSparkJobUpdates=false");
    let settings = berth_api::config::Settings::load(KueueVersion::V0_19, None, gates, None).unwrap();
    for (kind, is_refused) in [("RayCluster", false), ("SparkApplication", false), ("JobSet", true)] {
        let running = with(sample(kind), json!({"spec": {"suspend": false}}));
        let left = labelled(running.clone(), QUEUE, None);
        let errors =
            berth_jobs::validate(crate::kind_of(&left), &left, Some(&running), None, false, &settings);
        assert_eq!(!errors.is_empty(), is_refused, "{kind}");
    }
}

#[test]
fn the_job_that_clears_redis_loses_the_gates_of_its_head() {
    let owner =
        json!({"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": "r", "uid": "u", "controller": true});
    let gates = json!([{"name": ELASTIC}, {"name": "kueue.x-k8s.io/topology"}, {"name": "example.com/own"}]);
    let left = |role: &str| {
        let template =
            json!({"metadata": {"labels": {"ray.io/node-type": role}}, "spec": {"schedulingGates": gates}});
        let child = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"template": template}});
        created(with(labelled(sample("Job"), QUEUE, None), child))["spec"]["template"]["spec"]["schedulingGates"].take()
    };
    assert_eq!(left("redis-cleanup"), json!([{"name": "example.com/own"}]));
    assert_eq!(left("head"), gates);
}

#[test]
fn no_ray_kind_autoscales_under_multikueue() {
    for (kind, cluster) in [("RayJob", "rayClusterSpec"), ("RayService", "rayClusterConfig")] {
        let spec =
            json!({"managedBy": "kueue.x-k8s.io/multikueue", cluster: {"enableInTreeAutoscaling": true}});
        let job = annotated(with(sample(kind), json!({"spec": spec})), ELASTIC, "true");
        assert_refused(job, &format!("spec.{cluster}.enableInTreeAutoscaling"));
    }
}

#[test]
fn an_mpijob_keeps_the_offset_of_its_ranks() {
    let old = created(with(sample("MPIJob"), json!({"spec": {"runLauncherAsWorker": true}})));
    for value in [Value::Null, json!("2")] {
        let worker =
            json!({"template": {"metadata": {"annotations": {"kueue.x-k8s.io/pod-index-offset": value}}}});
        let new = with(old.clone(), json!({"spec": {"mpiReplicaSpecs": {"Worker": worker}}}));
        assert!(refusal(&new, Some(&old)).contains("pod-index-offset"));
    }
}

#[test]
fn the_default_class_is_only_for_a_managed_namespace() {
    let kinds = berth_jobs::Kinds::new(berth_api::config::Settings::of(KueueVersion::V0_20).into());
    for (namespace_in_scope, class) in [(true, "default"), (false, "")] {
        let mut job = sample("Job");
        let context =
            WebhookContext { namespace_in_scope, has_default_class: true, ..WebhookContext::default() };
        berth_jobs::apply_defaults(crate::kind_of(&job), &mut job, context, &kinds).unwrap();
        assert_eq!(read(&job).priority_class, class);
    }
}

#[test]
fn from_0_20_a_rayservice_must_say_that_it_upgrades_in_place() {
    let faults = |version, strategy: Value| {
        let job =
            created(with(sample("RayService"), json!({"spec": {"upgradeStrategy": {"type": strategy}}})));
        let settings = berth_api::config::Settings::of(version);
        berth_jobs::validate(crate::kind_of(&job), &job, None, None, false, &settings).len()
    };
    assert_eq!(
        [Value::Null, json!("NewCluster"), json!("None")].map(|it| faults(KueueVersion::V0_20, it)),
        [1, 1, 0]
    );
    assert_eq!(faults(KueueVersion::V0_19, Value::Null), 0);
}

#[test]
fn with_its_gate_off_the_prebuilt_annotation_counts_only_for_a_name_that_no_label_can_hold() {
    let long = "w".repeat(64);
    let table = [
        (true, Some("labelled"), "annotated", "annotated"),
        (true, Some("labelled"), "", "labelled"),
        (false, None, "annotated", ""),
        (false, None, long.as_str(), long.as_str()),
        (false, Some("labelled"), long.as_str(), "labelled"),
    ];
    for (is_on, label, annotation, expected) in table {
        let job = annotated(labelled(sample("Job"), PREBUILT, label), PREBUILT, annotation);
        let gates = Gates::default().with(Gate::WorkloadIdentifierAnnotations, is_on);
        assert_eq!(
            Job::read(kind_of(&job), &job, None, &gates).unwrap().prebuilt_workload,
            expected,
            "{job}"
        );
    }
}
