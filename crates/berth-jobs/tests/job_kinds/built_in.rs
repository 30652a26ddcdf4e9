//! The pod sets and the progress of each kind.

use berth_api::v1beta2::PodSetUpdate;
use berth_jobs::Grant;
use serde_json::{Value, json};

use crate::{
    ELASTIC, annotated, apply, counts, created, draft_with, pod_sets, read, read_with, sample, with,
};

fn spec(kind: &str, spec: Value) -> Value {
    with(sample(kind), json!({"spec": spec}))
}

#[test]
fn each_kind_has_its_pod_sets_in_kueues_order() {
    let expected = [
        ("JobSet", "driver:1 workers:6"),
        ("MPIJob", "launcher:1 worker:3"),
        ("PyTorchJob", "master:1 worker:2"),
        ("TFJob", "chief:1 ps:2 worker:3 evaluator:1"),
        ("XGBoostJob", "master:1 worker:2"),
        ("PaddleJob", "worker:2"),
        ("JAXJob", "worker:3"),
        ("TrainJob", "node:3"),
        ("RayCluster", "head:1 workers:4"),
        ("RayJob", "head:1 workers:4 submitter:1"),
        ("RayService", "head:1 workers:4"),
        ("AppWrapper", "appwrapper-0:2"),
        ("SparkApplication", "driver:1 executor:4"),
        ("Sandbox", "main:1"),
        ("VirtualMachine", "main:1"),
    ];
    for (kind, expected) in expected {
        assert_eq!(counts(&pod_sets(&sample(kind))), expected, "{kind}");
    }
    let ranks = json!({"podIndexLabel": "batch.kubernetes.io/job-completion-index", "subGroupIndexLabel": "jobset.sigs.k8s.io/job-index", "subGroupCount": 2});
    assert_eq!(json!(pod_sets(&sample("JobSet"))[1].topology_request), ranks);
}

#[test]
fn each_status_means_what_its_operator_means() {
    let holds = |kind: &str| json!({"conditions": [{"type": "Other", "status": "False"}, {"type": kind, "status": "True", "message": "why"}]});
    let denies = |kind: &str| json!({"conditions": [{"type": kind, "status": "False"}]});
    let spark = |state: &str, executors: usize| {
        let states: Value = (0..executors).map(|index| (index.to_string(), "RUNNING")).collect();
        json!({"applicationState": {"state": state}, "executorState": states})
    };
    let cases = [
        (
            "JobSet",
            json!({"replicatedJobsStatus": [{"name": "driver"}, {"name": "workers", "active": 1, "succeeded": 1}]}),
            "active workers-3",
        ),
        (
            "JobSet",
            json!({"replicatedJobsStatus": [{"name": "driver", "ready": 1}, {"name": "workers", "ready": 2}]}),
            "ready",
        ),
        ("JobSet", holds("Completed"), "succeeded(why)"),
        ("JobSet", json!({"conditions": [{"type": "Failed", "status": "False"}]}), ""),
        ("TFJob", json!({"replicaStatuses": {"Chief": {}, "Worker": {"active": 1}}}), "active"),
        ("MPIJob", holds("Running"), "ready"),
        ("PyTorchJob", holds("Failed"), "failed(why)"),
        ("TrainJob", json!({"jobsStatus": [{"name": "node", "active": 1, "ready": 1}]}), "active ready"),
        ("TrainJob", json!({"jobsStatus": [{"name": "node", "succeeded": 1}]}), "ready node-3"),
        ("TrainJob", holds("Complete"), "succeeded(why)"),
        ("RayCluster", json!({"state": "ready"}), "active ready"),
        ("RayCluster", json!({"desiredWorkerReplicas": 4, "availableWorkerReplicas": 3}), "active"),
        (
            "RayCluster",
            json!({"state": "ready", "desiredWorkerReplicas": 4, "readyWorkerReplicas": 3}),
            "active",
        ),
        ("RayCluster", with(denies("HeadPodReady"), json!({"state": "ready"})), "active"),
        ("RayCluster", json!({"state": "suspended", "desiredWorkerReplicas": 4}), ""),
        ("RayCluster", with(holds("RayClusterSuspended"), json!({"state": "suspended"})), ""),
        ("RayCluster", with(denies("RayClusterSuspended"), json!({"state": "suspended"})), "active"),
        ("RayService", holds("Ready"), "active ready"),
        (
            "RayService",
            json!({"pendingServiceStatus": {"rayClusterStatus": {"desiredWorkerReplicas": 4}}}),
            "active",
        ),
        (
            "RayJob",
            json!({"jobDeploymentStatus": "Running", "rayClusterStatus": {"state": "ready"}}),
            "active ready",
        ),
        ("RayJob", json!({"jobDeploymentStatus": "Initializing"}), "active"),
        ("RayJob", json!({"jobDeploymentStatus": "ValidationFailed"}), "on-hold"),
        ("RayJob", json!({"jobDeploymentStatus": "Complete", "jobStatus": "STOPPED"}), "failed()"),
        ("AppWrapper", with(holds("ResourcesDeployed"), json!({"phase": "Failed"})), ""),
        ("AppWrapper", json!({"phase": "Failed"}), "failed(AppWrapper failed)"),
        ("SparkApplication", spark("RUNNING", 3), "active"),
        ("SparkApplication", spark("RUNNING", 4), "active ready"),
        ("SparkApplication", spark("SUBMITTED", 0), "active"),
        ("SparkApplication", spark("SUSPENDING", 4), "active"),
        ("SparkApplication", spark("FAILING", 0), "active"),
        ("SparkApplication", spark("SUSPENDED", 0), ""),
        ("SparkApplication", spark("SUBMISSION_FAILED", 0), "failed()"),
        ("Sandbox", with(holds("Ready"), json!({"nodeName": "n"})), "active ready"),
        (
            "Sandbox",
            json!({"conditions": [{"type": "Finished", "status": "True", "reason": "PodSucceeded"}]}),
            "succeeded()",
        ),
        (
            "Sandbox",
            json!({"conditions": [{"type": "Ready", "status": "False", "reason": "SandboxExpired"}]}),
            "on-hold",
        ),
        ("VirtualMachine", json!({"created": true}), "active"),
    ];
    for (kind, status, expected) in cases {
        assert_eq!(read(&sample(kind)).progress, Default::default(), "{kind} with no status");
        let job = read(&with(sample(kind), json!({"status": status})));
        let it = job.progress;
        let flags = [("active", it.active), ("ready", it.pods_ready), ("on-hold", it.on_hold)];
        let mut words: Vec<_> =
            flags.iter().filter(|(_, set)| *set).map(|(word, _)| word.to_string()).collect();
        words.extend(
            it.outcome.map(|end| {
                format!("{}({})", if end.succeeded { "succeeded" } else { "failed" }, end.message)
            }),
        );
        words.extend(it.reclaimable.iter().map(|pods| format!("{}-{}", pods.name, pods.count)));
        assert_eq!((words.join(" ").as_str(), job.fault), (expected, None), "{kind} {status}");
    }
}

#[test]
fn a_sandbox_whose_pod_fails_as_it_is_suspended_is_not_finished() {
    let status = json!({"conditions": [{"type": "Finished", "status": "True", "reason": "PodFailed"}]});
    assert_eq!(read(&with(created(sample("Sandbox")), json!({"status": status}))).progress.outcome, None);
}

#[test]
fn a_kubeflow_job_names_its_own_class_and_pays_for_every_role() {
    let odd = json!({"worker": sample("JAXJob")["spec"]["jaxReplicaSpecs"]["Worker"], "Worker": null});
    let job = spec(
        "PyTorchJob",
        json!({"runPolicy": {"schedulingPolicy": {"priorityClass": "high"}}, "pytorchReplicaSpecs": odd}),
    );
    let workload = draft_with(&job, None).spec;
    assert_eq!(workload.priority_class_ref.unwrap().name, "high");
    assert_eq!(counts(&workload.pod_sets), "master:1 worker:3");
}

#[test]
fn a_ray_head_is_charged_for_what_kuberay_adds() {
    let cluster = json!({"enableInTreeAutoscaling": true, "gcsFaultToleranceOptions": {}});
    let pod_sets =
        pod_sets(&spec("RayJob", json!({"submissionMode": "SidecarMode", "rayClusterSpec": cluster})));
    assert_eq!(counts(&pod_sets), "head:1 workers:4");
    let containers = pod_sets[0].template["spec"]["containers"].as_array().unwrap();
    let requests: Value =
        containers.iter().map(|it| json!([it["name"], it["resources"]["requests"]])).collect();
    let expected = json!([
        ["main", {"cpu": "1", "memory": "256Mi"}],
        ["autoscaler", {"cpu": "500m", "memory": "512Mi"}],
        ["ray-job-submitter", {"cpu": "500m", "memory": "200Mi"}],
    ]);
    assert_eq!(requests, expected);
}

#[test]
fn an_autoscaled_rayjob_is_as_large_as_its_cluster() {
    let job = annotated(
        spec("RayJob", json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}})),
        ELASTIC,
        "true",
    );
    let mut job = with(job, json!({"metadata": {"generation": 2}, "status": {"rayClusterName": "live"}}));
    let live = |group: &str| json!({"metadata": {"generation": 7}, "spec": {"workerGroupSpecs": [{"groupName": group, "replicas": 5, "numOfHosts": 2}]}});
    assert_eq!(
        counts(&draft_with(&job, Some(&live("workers"))).spec.pod_sets),
        "head:1 workers:10 submitter:1"
    );
    assert!(read_with(&job, Some(&live("other"))).fault.unwrap().contains("other"));

    let seen = read_with(&job, Some(&live("workers")));
    assert_eq!(seen.slice_extra(), Some("2_7"));
    json_patch::patch(
        &mut job,
        &serde_json::from_value::<json_patch::Patch>(seen.annotation_updates().into()).unwrap(),
    )
    .unwrap();
    let sizes = r#"[{"name":"head","count":1},{"name":"workers","count":10},{"name":"submitter","count":1}]"#;
    assert_eq!(job["metadata"]["annotations"]["kueue.x-k8s.io/raycluster-podset-replica-sizes"], sizes);
    assert!(read_with(&job, Some(&live("workers"))).annotation_updates().is_empty());
}

#[test]
fn a_trainjob_overrides_its_runtime() {
    let pod = json!({"spec": {"containers": [{"name": "node", "env": [{"name": "A", "value": "patched"}]}], "nodeSelector": {"zone": "a"}}});
    let patch = json!({"manager": "user", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}}}});
    let trainer = json!({"numNodes": null, "image": "own", "env": [{"name": "B"}], "resourcesPerNode": {"limits": {"example.com/gpu": 2}}});
    let pod_sets = pod_sets(&spec("TrainJob", json!({"trainer": trainer, "runtimePatches": [patch]})));
    let container = json!({"name": "node", "image": "own", "env": [{"name": "A", "value": "patched"}, {"name": "B"}], "resources": {"requests": {"cpu": "1"}, "limits": {"example.com/gpu": 2}}});
    assert_eq!(
        (pod_sets[0].count, &pod_sets[0].template["spec"]),
        (2, &json!({"containers": [container], "nodeSelector": {"zone": "a"}}))
    );
    assert!(
        read_with(&sample("TrainJob"), None)
            .fault
            .unwrap()
            .contains(r#"TrainingRuntime "runtime" does not exist"#)
    );
}

#[test]
fn a_launcher_that_trains_stands_for_one_node() {
    let mut runtime = with(
        sample("TrainingRuntime"),
        json!({"spec": {"mlPolicy": {"numNodes": 1, "mpi": {"runLauncherAsNode": true}}}}),
    );
    let jobs = &mut runtime["spec"]["template"]["spec"]["replicatedJobs"];
    *jobs = json!([
        with(jobs[0].clone(), json!({"name": "launcher"})),
        with(jobs[0].clone(), json!({"template": {"metadata": null}}))
    ]);
    assert_eq!(counts(&draft_with(&sample("TrainJob"), Some(&runtime)).spec.pod_sets), "launcher:1 node:2");
}

#[test]
fn a_distributed_trainers_port_replaces_an_unnamed_one() {
    let runtime = with(sample("TrainingRuntime"), json!({"spec": {"mlPolicy": {"jax": {}}}})).to_string();
    let runtime = runtime
        .replace(r#""image":"#, r#""ports":[{"name":"web","containerPort":1},{"containerPort":2}],"image":"#);
    let pod =
        draft_with(&sample("TrainJob"), Some(&runtime.parse().unwrap())).spec.pod_sets.remove(0).template;
    assert_eq!(
        pod["spec"]["containers"][0]["ports"],
        json!([{"name": "web", "containerPort": 1}, {"containerPort": 29500}])
    );
}

#[test]
fn a_torchtune_command_is_completed() {
    let runtime = with(sample("TrainingRuntime"), json!({"spec": {"mlPolicy": {"torch": {}}}}));
    let job = spec(
        "TrainJob",
        json!({"runtimeRef": {"name": "torchtune-llama3.2-1b"}, "trainer": {"command": ["tune", "run"]}}),
    );
    let command = json!([
        "tune",
        "run",
        "--rdzv_endpoint=trainjob-node-0-0.trainjob:29500",
        "full_finetune_distributed",
        "--config",
        "llama3_2/1B_full_multinode"
    ]);
    assert_eq!(
        draft_with(&job, Some(&runtime)).spec.pod_sets[0].template["spec"]["containers"][0]["command"],
        command
    );
}

#[test]
fn a_trainjob_is_patched_only_at_rest_and_keeps_its_runtimes_tolerations() {
    let runtime = sample("TrainingRuntime")
        .to_string()
        .replace(r#""containers":"#, r#""tolerations":[{"key":"own"}],"containers":"#);
    let (runtime, mut job) = (runtime.parse::<Value>().unwrap(), created(sample("TrainJob")));
    let update = PodSetUpdate {
        tolerations: serde_json::from_value(json!([{"key": "spot"}])).unwrap(),
        ..PodSetUpdate::default()
    };
    let grants = [Grant { count: 3, updates: vec![update], ..Grant::default() }];
    for suspended in [true, false] {
        let edit = read_with(&job, Some(&runtime)).start(&grants).unwrap();
        apply(&mut job, &edit);
        assert_eq!(job["spec"]["suspend"], suspended);
        assert!(job.to_string().contains(r#""tolerations":[{"key":"own"},{"key":"spot"}]"#));
    }
    job["status"] = json!({"jobsStatus": [{"name": "node", "active": 1}]});
    let edit = read(&job).interrupt();
    apply(&mut job, &edit);
    assert_eq!(read(&job).stop(None), None);
}

#[test]
fn an_appwrapper_has_the_pod_sets_that_its_operator_finds() {
    let mut components: Vec<_> =
        ["JobSet", "PyTorchJob", "RayJob"].map(|kind| json!({"template": sample(kind)})).into();
    components.push(json!({"template": {"apiVersion": "v1", "kind": "Service"}}));
    components.push(json!({"template": sample("JobSet"), "podSets": [{"path": "template.spec.replicatedJobs[1].template.spec.template", "replicas": 9}]}));
    let pod_sets = pod_sets(&spec("AppWrapper", json!({"components": components})));
    assert_eq!(counts(&pod_sets).replace("appwrapper-", ""), "0:1 1:6 2:1 3:2 4:1 5:4 6:9");
    assert_eq!(pod_sets[0].template["spec"]["containers"][0]["imagePullPolicy"], "IfNotPresent");
}

#[test]
fn a_spark_role_becomes_a_pod() {
    let driver = json!({"memory": "2G", "coreLimit": "1500m", "gpu": {"name": "example.com/gpu", "quantity": 1}, "sidecars": [{"name": "logs"}]});
    let pod = pod_sets(&spec("SparkApplication", json!({"driver": driver, "nodeSelector": {"zone": "a"}})))
        .remove(0)
        .template;
    let resources = json!({"requests": {"cpu": "1", "memory": "2432Mi"}, "limits": {"cpu": "1500m", "memory": "2432Mi", "example.com/gpu": "1"}});
    let containers = json!([{"name": "spark-kubernetes-driver", "resources": resources}, {"name": "logs"}]);
    assert_eq!(pod["spec"], json!({"containers": containers, "nodeSelector": {"zone": "a"}}));
}

#[test]
fn a_virtual_machine_is_charged_its_requests_or_else_its_guests_size() {
    let requests = |domain| {
        let pod = pod_sets(&spec("VirtualMachine", json!({"template": {"spec": {"domain": domain}}})))
            .remove(0)
            .template;
        pod["spec"]["containers"][0]["resources"]["requests"].clone()
    };
    assert_eq!(requests(json!({})), json!({"cpu": "4", "memory": "4Gi"}));
    assert_eq!(
        requests(json!({"resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}})),
        json!({"cpu": "500m", "memory": "1Gi"})
    );
}
