//! What each operator makes of its job, where that is not what the job spells out.

use berth_api::v1beta2::ReclaimablePod;
use berth_jobs::{Dependency, PodSetInfo};
use serde_json::{Value, json};

use crate::{
    ELASTIC, annotated, apply, assert_refused, counts, created, draft_with, pod_sets, read, read_with,
    sample, with,
};

fn spec(kind: &str, spec: Value) -> Value {
    with(sample(kind), json!({"spec": spec}))
}

fn status(job: Value, status: Value) -> Value {
    with(job, json!({"status": status}))
}

/// With no sizes of its own.
fn spark(fields: Value) -> Value {
    let bare = json!({"driver": {"coreRequest": null}, "executor": {"coreRequest": null, "instances": null}});
    with(spec("SparkApplication", bare), json!({"spec": fields}))
}

#[test]
fn a_spark_role_asks_for_what_spark_would() {
    let conf = |settings: Value| json!({"sparkConf": settings});
    let python = |settings: Value| with(conf(settings), json!({"type": "Python"}));
    let large = |fields: Value| with(json!({"executor": {"memory": "10g"}}), fields);
    let extras = json!({"spark.executor.pyspark.memory": "100", "spark.memory.offHeap.size": "2097152"});
    let cases = [
        (json!({}), "1x1,1408Mi 1x1,1408Mi"),
        (large(json!({"executor": {"cores": 4, "instances": 2}})), "1x1,1408Mi 2x4,11Gi"),
        (
            json!({"driver": {"cores": 4, "coreRequest": "500m", "memoryOverhead": "1024"}}),
            "1x500m,2Gi 1x1,1408Mi",
        ),
        (json!({"type": "R"}), "1x1,1433Mi 1x1,1433Mi"),
        (json!({"mainApplicationFile": "local:///a.py"}), "1x1,1433Mi 1x1,1433Mi"),
        (json!({"type": "Python", "memoryOverheadFactor": "0.5"}), "1x1,1536Mi 1x1,1536Mi"),
        (
            conf(
                json!({"spark.executor.instances": "3", "spark.executor.cores": "2", "spark.driver.memory": "2048"}),
            ),
            "1x1,2432Mi 3x2,1408Mi",
        ),
        (
            large(conf(json!({"spark.executor.memory": "1t", "spark.executor.memoryOverhead": "2GB"}))),
            "1x1,1408Mi 1x1,12Gi",
        ),
        (
            json!({"executor": {"cores": 1}, "sparkConf": {"spark.kubernetes.executor.request.cores": "6"}}),
            "1x1,1408Mi 1x6,1408Mi",
        ),
        (
            json!({"memoryOverheadFactor": "0.5", "sparkConf": {
                "spark.kubernetes.memoryOverheadFactor": "1", "spark.executor.memoryOverheadFactor": "2"}}),
            "1x1,2Gi 1x1,3Gi",
        ),
        (conf(json!({"spark.driver.minMemoryOverhead": "1g"})), "1x1,2Gi 1x1,1408Mi"),
        (
            json!({"sparkVersion": "3.5.1", "sparkConf": {"spark.driver.minMemoryOverhead": "1m"}}),
            "1x1,1408Mi 1x1,1408Mi",
        ),
        (conf(extras.clone()), "1x1,1408Mi 1x1,1408Mi"),
        (python(with(extras, json!({"spark.memory.offHeap.enabled": "True"}))), "1x1,1433Mi 1x1,1535Mi"),
    ];
    for (fields, expected) in cases {
        let sizes = pod_sets(&spark(fields.clone())).into_iter().map(|it| {
            let requests = &it.template["spec"]["containers"][0]["resources"]["requests"];
            format!("{}x{},{}", it.count, requests["cpu"], requests["memory"]).replace('"', "")
        });
        assert_eq!(sizes.collect::<Vec<_>>().join(" "), expected, "{fields}");
    }
}

#[test]
fn a_spark_role_is_built_on_its_template() {
    let logs = json!({"name": "logs", "resources": {"requests": {"cpu": "2"}}});
    let own = json!({"name": "spark-kubernetes-executor", "resources": {"requests": {"cpu": "9", "ephemeral-storage": "1Gi"}}});
    let template = json!({"spec": {"containers": [logs, own], "runtimeClassName": "boxed", "tolerations": [{"key": "a"}]}});
    let conf = json!({
        "spark.executor.resource.gpu.amount": "2", "spark.executor.resource.gpu.vendor": "example.com",
        "spark.kubernetes.node.selector.zone": "a", "spark.kubernetes.driver.node.selector.disk": "ssd",
    });
    let job =
        spark(json!({"executor": {"template": template, "tolerations": [{"key": "b"}]}, "sparkConf": conf}));
    let resources = json!({
        "requests": {"cpu": "1", "memory": "1408Mi", "ephemeral-storage": "1Gi"},
        "limits": {"memory": "1408Mi", "example.com/gpu": "2"},
    });
    let expected = json!({
        "containers": [{"name": "spark-kubernetes-executor", "resources": resources}, logs], "runtimeClassName": "boxed",
        "nodeSelector": {"zone": "a"}, "tolerations": [{"key": "a"}, {"key": "b"}],
    });
    assert_eq!(pod_sets(&job)[1].template["spec"], expected);
}

#[test]
fn a_spark_setting_that_leaves_the_size_unknown_is_refused() {
    let settings = [
        ("spark.dynamicAllocation.enabled", "TRUE"),
        ("spark.executor.memory", "1.5g"),
        ("spark.executor.instances", "many"),
        ("spark.driver.cores", "-1"),
        ("spark.kubernetes.memoryOverheadFactor", "NaN"),
    ];
    for (key, value) in settings {
        assert_refused(spark(json!({"sparkConf": {key: value}})), &format!("spec.sparkConf[{key}]"));
    }
    let nameless = spark(json!({"sparkConf": {"spark.driver.resource.gpu.amount": "1"}}));
    assert_refused(nameless, "spec.sparkConf[spark.driver.resource.gpu.vendor]");
    assert_refused(spark(json!({"driver": {"memory": "16000p"}})), "spec.driver");
}

#[test]
fn a_failed_submission_ends_an_application_only_if_it_is_the_last() {
    let twice = json!({"type": "OnFailure", "onSubmissionFailureRetries": 2});
    let cases = [
        (&twice, 2, false),
        (&twice, 3, true),
        (&json!({"type": "OnFailure"}), 1, true),
        (&json!({"type": "Always"}), 9, false),
    ];
    for (policy, attempts, ends) in cases {
        let failed =
            json!({"applicationState": {"state": "SUBMISSION_FAILED"}, "submissionAttempts": attempts});
        let job = read(&status(spark(json!({"restartPolicy": policy})), failed));
        assert_eq!((job.progress.outcome.is_some(), job.fault), (ends, None), "{policy} {attempts}");
    }
}

fn ray_group(fields: Value) -> Value {
    let group = with(sample("RayCluster")["spec"]["workerGroupSpecs"][0].clone(), fields);
    json!({"workerGroupSpecs": [group]})
}

#[test]
fn a_ray_group_has_the_pods_that_kuberay_starts() {
    let cases = [
        (json!({"replicas": null}), 0),
        (json!({"replicas": null, "minReplicas": 3}), 6),
        (json!({"minReplicas": 4, "numOfHosts": null}), 4),
        (json!({"replicas": 8, "maxReplicas": 3}), 6),
        (json!({"minReplicas": 1, "suspend": true}), 0),
    ];
    for (fields, expected) in cases {
        let group = ray_group(fields.clone());
        let autoscaled = spec("RayJob", json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}}));
        let live = Dependency::RayCluster.relevant_fields(&json!({"spec": group}));
        let found = [
            pod_sets(&spec("RayCluster", group.clone())),
            pod_sets(&spec("RayJob", json!({"rayClusterSpec": group}))),
            pod_sets(&spec("RayService", json!({"rayClusterConfig": group}))),
            pod_sets(&spec("AppWrapper", json!({"components": [{"template": spec("RayCluster", group)}]}))),
            draft_with(&annotated(autoscaled, ELASTIC, "true"), Some(&live)).spec.pod_sets,
        ];
        assert_eq!(found.map(|it| it[1].count), [expected; 5], "{fields}");
    }
    assert_refused(spec("RayCluster", ray_group(json!({"replicas": i32::MAX}))), "spec.workerGroupSpecs[0]");
}

#[test]
fn a_small_ray_worker_is_charged_for_its_wait_for_the_head_and_its_collector() {
    let container = json!({"name": "main", "resources": {"limits": {"cpu": "100m", "memory": "1Gi"}}});
    let group = ray_group(json!({"template": {"spec": {"containers": [container]}}}));
    let collected = with(group, json!({"historyServerOptions": {"collectorOptions": {}}}));
    let pod = pod_sets(&spec("RayCluster", collected)).remove(1).template;
    assert_eq!(pod["spec"]["initContainers"][0]["resources"], json!({"requests": {"cpu": "200m"}}));
    assert_eq!(
        pod["spec"]["containers"][1]["resources"]["requests"],
        json!({"cpu": "50m", "memory": "64Mi"})
    );
}

#[test]
fn a_fault_tolerant_head_with_only_limits_is_charged_those() {
    let resources = json!({"limits": {"cpu": "8", "memory": "1Gi"}});
    let head = json!({"template": {"spec": {"containers": [{"name": "main", "resources": resources}]}}});
    let job = spec("RayCluster", json!({"gcsFaultToleranceOptions": {}, "headGroupSpec": head}));
    assert_eq!(pod_sets(&job)[0].template["spec"]["containers"][0]["resources"], resources);
}

fn cluster(status: Value) -> Value {
    Dependency::RayCluster.relevant_fields(&json!({"status": status}))
}

#[test]
fn a_ray_cluster_is_believed_before_its_owner() {
    let ready = json!({"state": "ready", "desiredWorkerReplicas": 4, "readyWorkerReplicas": 4});
    let short = cluster(with(ready.clone(), json!({"readyWorkerReplicas": 3})));
    let job = status(sample("RayJob"), json!({"jobDeploymentStatus": "Running", "rayClusterStatus": ready}));
    assert!(read(&job).progress.pods_ready && !read_with(&job, Some(&short)).progress.pods_ready);
    assert!(read_with(&annotated(job, ELASTIC, "true"), Some(&short)).progress.pods_ready);

    let serving = json!({"conditions": [{"type": "Ready", "status": "True"}], "observedGeneration": 2, "activeServiceStatus": {"rayClusterName": "a"}});
    let service = with(status(sample("RayService"), serving), json!({"metadata": {"generation": 3}}));
    let is_active = |cluster: Option<&Value>| read_with(&service, cluster).progress.active;
    assert_eq!(
        [Some(&short), Some(&cluster(json!({"state": "suspended"}))), None].map(is_active),
        [true, false, false]
    );
}

#[test]
fn a_rayjobs_pods_stay_for_its_time_to_live_while_its_cluster_does() {
    let ended =
        json!({"jobDeploymentStatus": "Complete", "endTime": "2026-01-01T00:00:00Z", "rayClusterName": "a"});
    let until = |seconds: i64, cluster: Option<Value>| {
        let job = status(spec("RayJob", json!({"ttlSecondsAfterFinished": seconds})), ended.clone());
        json!(read_with(&job, cluster.as_ref()).progress.pods_stay_until)
    };
    let in_state = |state| Some(cluster(json!({"state": state})));
    assert_eq!(until(3600, in_state("ready")), "2026-01-01T01:00:00Z");
    assert_eq!(
        [until(0, in_state("ready")), until(3600, in_state("suspended")), until(3600, None)],
        [Value::Null, Value::Null, Value::Null]
    );
}

#[test]
fn a_rayjob_that_waits_for_its_id_is_told_to_suspend() {
    let mut job = status(created(sample("RayJob")), json!({"jobDeploymentStatus": "Waiting"}));
    let edit = read(&job).stop(None).unwrap();
    apply(&mut job, &edit);
    assert!(edit.status && job["status"]["jobDeploymentStatus"] == "Suspending");
    assert_eq!(read(&job).stop(None), None);
}

#[test]
fn a_jobset_is_ready_without_the_jobs_that_wait_for_others() {
    let job = |name: &str, after: Value| {
        with(sample("JobSet")["spec"]["replicatedJobs"][0].clone(), json!({"name": name, "dependsOn": after}))
    };
    let after = |name: &str, status: &str| json!([{"name": name, "status": status}]);
    let jobs = [job("a", Value::Null), job("b", after("a", "Complete")), job("c", after("b", "Ready"))];
    let cases = [
        (vec![], false),
        (vec!["ready"], true),
        (vec!["succeeded"], false),
        (vec!["succeeded", "ready"], false),
        (vec!["succeeded", "ready", "ready"], true),
    ];
    for (states, is_ready) in cases {
        let counts: Value = ["a", "b", "c"]
            .iter()
            .zip(&states)
            .map(|(name, state)| json!({"name": name, *state: 1}))
            .collect();
        let job =
            status(spec("JobSet", json!({"replicatedJobs": jobs})), json!({"replicatedJobsStatus": counts}));
        assert_eq!(read(&job).progress.pods_ready, is_ready, "{states:?}");
    }
}

#[test]
fn a_failure_policy_says_whether_finished_jobs_may_run_again() {
    let rule = |action: &str| json!({"rules": [{"action": action}]});
    let cases = [
        (json!({"maxRestarts": 1}), true),
        (rule("RestartJobSetAndIgnoreMaxRestarts"), true),
        (rule("RestartJobAndIgnoreMaxRestarts"), false),
        (Value::Null, false),
    ];
    for (policy, expected) in cases {
        let runtime = spec("TrainingRuntime", json!({"template": {"spec": {"failurePolicy": policy}}}));
        let jobs = [
            read(&spec("JobSet", json!({"failurePolicy": policy}))),
            read_with(&sample("TrainJob"), Some(&runtime)),
        ];
        assert_eq!(jobs.map(|it| it.progress.may_restart), [expected; 2], "{policy}");
    }
    let done = |count| {
        read(&status(sample("TrainJob"), json!({"jobsStatus": [{"name": "node", "succeeded": count}]})))
    };
    let given_back = [ReclaimablePod { name: "node".into(), count: 3 }];
    assert!(done(0).reruns(&given_back) && !done(1).reruns(&given_back));
}

#[test]
fn a_child_job_loses_its_admission_and_keeps_what_jobset_gave_it() {
    let own = json!({"spec": {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "own"}]}});
    let kept = json!({
        "metadata": {"labels": {"team": "a"}, "annotations": {"jobset.sigs.k8s.io/job-index": "0"}},
        "spec": {
            "nodeSelector": {"disk": "ssd", "alpha.jobset.sigs.k8s.io/namespaced-job": "a"}, "schedulingGates": [],
            "tolerations": [{"key": "own"}, {"key": "alpha.jobset.sigs.k8s.io/no-schedule"}],
        },
    });
    let granted = json!({
        "metadata": {"labels": {"kueue.x-k8s.io/podset": "workers"}, "annotations": {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}},
        "spec": {"nodeSelector": {"spot": "true"}, "schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]},
    });
    let expected = spec("Job", json!({"suspend": true, "template": kept}));
    let mut job = with(
        expected.clone(),
        json!({"spec": {"suspend": false, "template": granted}, "status": {"startTime": "2026-01-01T00:00:00Z"}}),
    );
    job["spec"]["template"]["spec"]["tolerations"].as_array_mut().unwrap().push(json!({"key": "spot"}));
    let original = PodSetInfo::new(6, &own);
    let next = |job: &Value| read(job).clear_admission(|name| (name == "workers").then_some(&original));
    for _ in ["suspend", "unlock", "shed"] {
        let edit = next(&job).unwrap();
        apply(&mut job, &edit);
    }
    assert_eq!((next(&job), &job["spec"]), (None, &expected["spec"]));
    let mutated =
        with(job, json!({"spec": {"template": {"spec": {"nodeSelector": {"policy": "adds-this"}}}}}));
    assert_eq!(next(&mutated), None);
}

#[test]
fn pods_that_never_exit_end_with_their_job_unless_it_says_otherwise() {
    let policy = |job: Value| created(job)["spec"]["runPolicy"]["cleanPodPolicy"].clone();
    assert_eq!([policy(sample("MPIJob")), policy(sample("TFJob"))], ["Running", "Running"]);
    assert_eq!(policy(spec("TFJob", json!({"tfReplicaSpecs": {"PS": null}}))), Value::Null);
    assert_eq!(policy(spec("MPIJob", json!({"runPolicy": {"cleanPodPolicy": "None"}}))), "None");
}

#[test]
fn an_mpijob_has_no_workers_by_default() {
    let job = spec("MPIJob", json!({"mpiReplicaSpecs": {"Worker": {"replicas": null}}}));
    assert_eq!(counts(&pod_sets(&job)), "launcher:1 worker:0");
}
