//! The command line, run as a user runs it.
#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const QUEUES: &str = include_str!("../../../examples/quickstart/queues.yaml");
const JOBS: &str = include_str!("../../../examples/quickstart/jobs.yaml");

struct Output {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn berth(arguments: &[&str], input: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    // No test may reach the developer's own cluster.
    command.args(arguments).env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // It may exit before it reads.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn plan(documents: &[&str]) -> Value {
    let output = berth(
        &["plan", "-f", "-", "-o", "json", "--now", "2026-01-01T00:00:00Z"],
        &documents.join("\n---\n"),
    );
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    serde_json::from_str(&output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(output: &Output, naming: &[&str]) {
    assert_eq!(output.code, Some(1), "{}", output.stderr);
    for part in naming {
        assert!(output.stderr.contains(part), "{part:?} is not in: {}", output.stderr);
    }
}

#[test]
fn plan_admits_what_fits_and_says_why_the_rest_waits() {
    let plan = plan(&[QUEUES, JOBS]);
    let assignment = &plan["admit"][0]["admission"]["podSetAssignments"][0];
    assert_eq!(assignment["resourceUsage"], json!({"cpu": "8", "nvidia.com/gpu": "6"}));
    assert_eq!((plan["admit"].as_array().unwrap().len(), &plan["preempt"]), (1, &json!([])));
    let reason = plan["waiting"][0]["reason"].as_str().unwrap();
    assert!(reason.contains("nvidia.com/gpu") && reason.contains("2 more needed"), "{reason}");
}

#[test]
fn plan_does_not_depend_on_the_order_or_version_of_its_input() {
    let older = QUEUES.replace("v1beta2", "v1beta1");
    assert_eq!(plan(&[JOBS, &older]), plan(&[QUEUES, JOBS]));
}

#[test]
fn plan_counts_devices() {
    let config = "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n\
        resources: {deviceClassMappings: [{name: nvidia.com/gpu, deviceClassNames: [card]}]}";
    let object = |kind, spec| {
        format!("apiVersion: resource.k8s.io/v1\nkind: {kind}\nmetadata: {{name: card}}\nspec: {spec}")
    };
    let template = object(
        "ResourceClaimTemplate",
        "{spec: {devices: {requests: [{exactly: {deviceClassName: card, selectors: [{cel: {expression: 'true'}}]}}]}}}",
    );
    let (class, slice) = (object("DeviceClass", "{}"), object("ResourceSlice", "{devices: [{name: a}]}"));
    let mut workload = berth_testbed::fixtures::workload("train", "training", 2);
    workload["spec"]["podSets"][0]["template"]["spec"]["resourceClaims"] =
        json!([{"name": "c", "resourceClaimTemplateName": "card"}]);
    let documents = [config, QUEUES, &workload.to_string(), &template, &class, &slice];
    let admission = &plan(&documents)["admit"][0]["admission"];
    assert_eq!(admission["podSetAssignments"][0]["resourceUsage"]["nvidia.com/gpu"], "2");
    assert!(plan(&documents[..5])["waiting"][0]["reason"].as_str().unwrap().contains("0 device(s) match"));
}

#[test]
fn the_manager_refuses_a_device_source_with_a_bad_selector() {
    let source = "{counter: {name: a, driver: b, deviceSelector: {cel: {expression: 'device.'}}}}";
    let config = format!(
        "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\n\
         resources: {{deviceClassMappings: [{{name: c, deviceClassNames: [d], sources: [{source}]}}]}}"
    );
    let output = berth(&["--config", "/dev/stdin"], &config);
    assert_fails(&output, &["sources[0].counter.deviceSelector.cel.expression", "not valid CEL"]);
}

#[test]
fn plan_makes_the_workloads_of_pods_groups_and_serving_kinds() {
    let config = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "integrations": {"frameworks": ["pod", "leaderworkerset.x-k8s.io/leaderworkerset"]}});
    let template = berth_testbed::fixtures::pod_template();
    let object = |api_version, kind, name, group: &[(&str, &str)], spec: &Value| {
        let mut metadata = json!({"name": name, "labels": {"kueue.x-k8s.io/queue-name": "training"}});
        group.iter().for_each(|(key, value)| {
            metadata["annotations"][format!("kueue.x-k8s.io/pod-group-{key}")] = json!(value)
        });
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}).to_string()
    };
    let pod = |name, group| object("v1", "Pod", name, group, &template["spec"]);
    let groups = json!({"replicas": 2, "leaderWorkerTemplate": {"size": 3, "workerTemplate": template}});
    let plan = plan(&[
        QUEUES,
        &config.to_string(),
        &pod("single", &[]),
        &pod("a", &[("name", "pair"), ("total-count", "2")]),
        &pod("b", &[("name", "pair"), ("total-count", "2")]),
        &pod("c", &[("name", "trio"), ("total-count", "3")]),
        &object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", &[], &groups),
    ]);
    let counts =
        plan["admit"].as_array().unwrap().iter().map(|it| &it["admission"]["podSetAssignments"][0]["count"]);
    assert_eq!(counts.collect::<Vec<_>>(), [3, 3, 2, 1]);
    assert_eq!(plan["waiting"][0]["workload"], "default/trio");
}

#[test]
fn plan_reads_a_folder_and_prints_a_table() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/quickstart");
    let table = berth(&["plan", "-f", folder], "").stdout;
    let actions: Vec<_> = table.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(actions, ["ACTION", "start", "wait"]);
}

#[test]
fn a_malformed_file_is_named_with_its_document_and_field() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("team.yaml");
    std::fs::write(&file, QUEUES.replace("nominalQuota: 8", "nominalQuota: plenty")).unwrap();
    let output = berth(&["plan", "-f", file.to_str().unwrap()], "");
    assert_fails(&output, &["team.yaml", "document 2", "nominalQuota"]);
}

#[test]
fn metadata_that_is_a_list_is_refused() {
    let input = "{apiVersion: batch/v1, kind: Job, metadata: [a]}";
    assert_fails(&berth(&["plan", "-f", "-"], input), &["metadata: must be an object"]);
}

#[test]
fn a_misspelt_field_is_warned_of() {
    let output = berth(&["plan", "-f", "-"], &QUEUES.replace("namespaceSelector", "namespaceSelecter"));
    assert!(output.stderr.contains("spec.namespaceSelecter: unknown field"), "{}", output.stderr);
}

#[test]
fn a_wrong_flag_gate_or_key_exits_1_and_is_named() {
    assert_fails(&berth(&["--no-such-flag"], ""), &["no-such-flag"]);
    assert_fails(&berth(&["--feature-gates=NoSuchGate=true"], ""), &["NoSuchGate"]);
    let mut config = tempfile::NamedTempFile::new().unwrap();
    write!(config, "apiVersion: config.kueue.x-k8s.io/v1beta2\nkind: Configuration\nnoSuchKey: 1").unwrap();
    assert_fails(&berth(&["--config", config.path().to_str().unwrap()], ""), &["noSuchKey"]);
}

#[test]
fn manifests_can_be_limited_to_the_crds() {
    let kinds = |arguments| {
        let documents = berth_api::documents::read(berth(arguments, "").stdout.as_bytes()).unwrap();
        documents.into_iter().map(|(_, object)| object["kind"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(kinds(&["manifests", "--crds"]), vec![json!("CustomResourceDefinition"); 14]);
    assert_eq!(kinds(&["manifests", "--crds", "--kueue-version", "0.19"]).len(), 11);
    assert!(kinds(&["manifests"]).contains(&json!("ValidatingWebhookConfiguration")));
}

const JOB_KINDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/job-kinds");
const SANDBOX: &str = include_str!("../../../examples/job-kinds/sandbox.yaml");

#[test]
fn plan_reads_jobs_of_every_kind() {
    let output = berth(&["plan", "-f", JOB_KINDS], "");
    let hint = "the files are taken as the whole cluster; to try them as a change, add --live, or put -f SNAPSHOT first";
    assert_eq!(output.stderr, format!("warning: {hint}\n"));
    assert_eq!(output.stdout.matches("LocalQueue team doesn't exist").count(), 16, "{}", output.stdout);
    assert_fails(
        &berth(&["plan", "-f", "-"], &SANDBOX.replace("ready:", "reddy:")),
        &["document 1", "reddy"],
    );
}

#[test]
fn kinds_lists_what_is_built_in_and_what_is_described() {
    let broken = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"k": "kind: JobKind"},
        "metadata": {"name": "broken", "labels": {"berth/job-kind": ""}}});
    let configuration = json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration",
        "integrations": {"frameworks": ["batch/job"]}});
    let output = berth(&["kinds", "-f", JOB_KINDS, "-f", "-"], &format!("{broken}{configuration}"));
    let rows: Vec<_> =
        output.stdout.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for expected in [
        "Job batch/v1 batch/job queued",
        "SparkApplication sparkoperator.k8s.io/v1beta2 sparkoperator.k8s.io/sparkapplication not enabled",
        "Sandbox agents.x-k8s.io/v1beta1 ConfigMap sandboxes.agents.x-k8s.io queued",
        "- - ConfigMap broken not in force; data[k]: apiVersion",
    ] {
        assert!(rows.iter().any(|row| row.starts_with(expected)), "{expected:?} is not in {rows:#?}");
    }
}

#[test]
fn kinds_check_shows_what_a_description_does_or_why_it_cannot() {
    let check = |description: &str| {
        berth(&["kinds", "check", "-f", "-", "--sample", &format!("{JOB_KINDS}/samples.yaml")], description)
    };
    let report = check(SANDBOX).stdout;
    for expected in [
        r#"main x1: {"main":{"requests":{"cpu":"1"}}}"#,
        r#"{"op":"replace","path":"/spec/operatingMode","value":"Running"}"#,
        r#"{"op":"remove","path":"/spec/podTemplate/spec/nodeSelector"}"#,
        "kind: ClusterRoleBinding",
        "/validate-described",
    ] {
        assert!(report.contains(expected), "{expected:?} is not in {report}");
    }
    assert_fails(
        &check(&SANDBOX.replace("spec.podTemplate", "spec.pod")),
        &["samples.yaml: document", "spec.pod: Required"],
    );
    assert_fails(&check(&SANDBOX.replace("has(status.nodeName)", "status.busy")), &["active", "busy"]);
    assert_fails(&check(&SANDBOX.replace("has(conditions.Ready)", "has(")), &["standard input: ready:"]);
    assert_fails(&check(&SANDBOX.replace("kind: Sandbox", "kind: Box")), &["holds no Box"]);
}
