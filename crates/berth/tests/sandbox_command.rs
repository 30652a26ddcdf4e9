//! `berth sandbox`, as a user runs it.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use berth_testbed::fixtures::{With, cluster_queue, flavor, job, local_queue};
use berth_testbed::{Api, Process, parse_yaml, program, reference};
use serde_json::{Value, json};

fn sandbox(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.current_dir(folder).arg("sandbox").args(arguments.split(' '));
    command
}

fn save(folder: &Path, objects: &[Value]) {
    fs::write(
        folder.join("own.json"),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
    )
    .unwrap();
}

/// Its output with single spaces, or else its error.
fn outcome(mut command: Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let squeezed = |bytes| String::from_utf8(bytes).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    if output.status.success() { Ok(squeezed(output.stdout)) } else { Err(squeezed(output.stderr)) }
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no {phrase:?} in: {text}"));
}

fn wait_for(what: &str, holds: impl Fn() -> bool) {
    let held = (0..1200).any(|_| holds() || (std::thread::sleep(Duration::from_millis(50)), false).1);
    assert!(held, "gave up waiting for {what}");
}

fn start(folder: &Path, arguments: &str) -> Process {
    let process = Process::spawn(&mut sandbox(folder, arguments), &folder.join("log")).unwrap();
    wait_for("the kubeconfig", || folder.join("config").exists());
    process
}

fn quick(job: Value) -> Value {
    job.annotated("berth/sandbox-runtime", "100ms")
}

#[test]
fn an_empty_one_says_what_it_is_and_ends_in_time() {
    let output = outcome(sandbox(Path::new("."), "--empty --for 100ms")).unwrap();
    assert_says(&output, &["keeps nothing", "not for production", "submitted 0, admitted 0"]);
}

#[test]
fn a_users_files_run_in_any_order_and_without_nodes_or_namespaces() {
    let folder = tempfile::tempdir().unwrap();
    let placed = |object: Value| object.with(json!({"metadata": {"namespace": "lab"}}));
    let objects = [
        placed(quick(job("train", "team", 2))),
        placed(job("huge", "team", 3)),
        placed(job("classless", "team", 1).labelled("kueue.x-k8s.io/priority-class", "missing")),
        placed(local_queue("team")),
        cluster_queue("team", &[("plain", 2)]),
        flavor("plain"),
    ];
    save(folder.path(), &objects);
    let process = start(folder.path(), "-f own.json --kubeconfig config");
    let phrases = ["finish   lab/train", "2 cpu on plain", "wait     lab/huge", "missing doesn't exist"];
    wait_for("the story", || phrases.iter().all(|phrase| process.log().contains(phrase)));

    assert!(Command::new("kill").args(["-INT", &process.id().to_string()]).status().unwrap().success());
    wait_for("the end", || !folder.path().join("config").exists());
    assert_says(&process.log(), &["submitted 2, admitted 1, preempted 0, finished 1", "still waiting 1"]);
}

#[test]
fn bad_input_is_named_and_nothing_runs() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |object: Value| {
        save(folder.path(), &[flavor("plain"), object]);
        outcome(sandbox(folder.path(), "-f own.json --for 0")).unwrap_err()
    };
    let negative = refusal(cluster_queue("team", &[("plain", -1)]));
    assert_says(&negative, &["own.json: document 1 (ClusterQueue \"team\")", "resources[0].nominalQuota"]);
    assert_says(&refusal(job("train", "team", 1).with_spec(json!({"paralelism": 2}))), &["spec.paralelism"]);
    assert_says(&refusal(reference("example.com/v1", "Widget", "", "a")), &["no kind \"Widget\""]);
    for (arguments, phrase) in
        [("--for soon", "soon"), ("--for -1s", "negative"), ("-f absent.yaml", "absent.yaml")]
    {
        assert_says(&outcome(sandbox(folder.path(), arguments)).unwrap_err(), &[phrase]);
    }
}

#[test]
fn another_clusters_kubeconfig_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config"), "kind: Config").unwrap();
    let error = outcome(sandbox(folder.path(), "--empty --for 0 --kubeconfig config")).unwrap_err();
    assert_says(&error, &["was not written by a sandbox"]);
    assert_eq!(fs::read_to_string(folder.path().join("config")).unwrap(), "kind: Config");
}

#[tokio::test]
async fn the_kubeconfig_is_private_and_its_token_is_needed() {
    use base64::Engine;
    let folder = tempfile::tempdir().unwrap();
    let (_process, file) = (start(folder.path(), "--kubeconfig config"), folder.path().join("config"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let config = parse_yaml(&fs::read_to_string(file).unwrap()).unwrap().remove(0);
    let [url, authority, token] = [
        "/clusters/0/cluster/server",
        "/clusters/0/cluster/certificate-authority-data",
        "/users/0/user/token",
    ]
    .map(|pointer| config.pointer(pointer).unwrap().as_str().unwrap());
    assert!(url.starts_with("https://127.0.0.1:"), "{url}");
    let authority = String::from_utf8(base64::prelude::BASE64_STANDARD.decode(authority).unwrap()).unwrap();
    let nodes = async |token| {
        Api::remote(url, &authority, token).unwrap().list(&reference("v1", "Node", "", "")).await
    };
    assert_eq!(nodes(token).await.unwrap().len(), 6);
    assert_eq!(nodes("guess").await.unwrap_err().code, 401);
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl_drives_it() {
    let folder = tempfile::tempdir().unwrap();
    let process = start(folder.path(), "--empty --kubeconfig config --kueue-version 0.19");
    let command = |arguments: &str| {
        let mut command = Command::new(fs::canonicalize(program("kubectl").unwrap()).unwrap());
        command
            .current_dir(folder.path())
            .args(["--kubeconfig=config", "--cache-dir=cache"])
            .args(arguments.split(' '));
        command
    };
    let check = |arguments: &str, phrase: &str| assert_says(&outcome(command(arguments)).unwrap(), &[phrase]);
    let watch = Process::spawn(&mut command("get workloads -w"), &folder.path().join("watch")).unwrap();
    save(folder.path(), &[flavor("plain"), cluster_queue("team", &[("plain", 1)]), local_queue("team")]);
    check("apply -f own.json", "team created");
    check("apply --server-side -f own.json", "team serverside-applied");
    save(folder.path(), &[quick(job("train", "team", 2))]);
    check("create -f own.json", "train created");
    check("wait cq/team --for=jsonpath={.status.pendingWorkloads}=1", "condition met");
    check("get localqueues.v1beta1.kueue.x-k8s.io", "team team 1 0");
    check("describe workloads", "insufficient quota for cpu");
    let more = json!([{"op": "replace", "path": "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", "value": 2}]);
    check(&format!("patch cq team --type=json -p {more}"), "patched");
    check("wait job/train --for=condition=Complete", "condition met");
    check("delete -f own.json", "deleted");
    check("delete cq team", "deleted");
    assert_says(&watch.log(), &["job-train-", "True"]);
    assert_says(&process.log(), &["finish   default/train"]);
}
