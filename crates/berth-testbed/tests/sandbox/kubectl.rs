//! The loopback listener, and kubectl against it.

use std::fs;
use std::path::Path;
use std::process::Command;

use berth_sandbox::StandIns;
use berth_testbed::{Api, Process, program, reference};
use serde_json::{Value, json};

use crate::{assert_refused, job, names, sandbox, widget, widget_definition, with};

#[tokio::test]
async fn the_listener_needs_its_token() {
    let server = sandbox(|_| {}).serve(0).await.unwrap();
    assert!(server.address().ip().is_loopback());
    let client =
        |token| Api::remote(&format!("https://{}", server.address()), server.certificate(), token).unwrap();
    let namespaces = reference("v1", "Namespace", "", "");
    assert_refused(client("wrong").list(&namespaces).await, 401, "Unauthorized");
    assert_eq!(names(&client(server.token()).list(&namespaces).await.unwrap())[0], "default");
    let oversized = client(server.token())
        .request("POST", "/api/v1/namespaces", "application/json", vec![b' '; (3 << 20) + 1])
        .await;
    assert_refused(oversized, 413, "RequestEntityTooLarge");
}

struct Kubectl<'a>(&'a Path);

impl Kubectl<'_> {
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(fs::canonicalize(program("kubectl").unwrap()).unwrap());
        command
            .current_dir(self.0)
            .args(["--kubeconfig=config", "--cache-dir=cache"])
            .args(arguments.split(' '));
        command
    }

    /// Checks that the command prints `words`, and no warning or error unless those are one.
    #[track_caller]
    fn check(&self, arguments: &str, words: &str) {
        let output = self.command(arguments).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let out = out.split_whitespace().collect::<Vec<_>>().join(" ");
        let as_expected = if errors.is_empty() { out.contains(words) } else { errors.contains(words) };
        assert!(as_expected, "kubectl {arguments}: wanted {words:?}, got:\n{out}\n{errors}");
    }

    #[track_caller]
    fn send(&self, arguments: &str, object: &Value, words: &str) {
        fs::write(self.0.join("object.json"), object.to_string()).unwrap();
        self.check(&format!("{arguments} -f object.json"), words);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs kubectl"]
async fn kubectl_works_unmodified() {
    let (sandbox, folder) = (sandbox(|_| {}), tempfile::tempdir().unwrap());
    let (server, _running) = (sandbox.serve(0).await.unwrap(), sandbox.start_stand_ins(StandIns::default()));
    fs::write(folder.path().join("config"), server.kubeconfig()).unwrap();
    let kubectl = Kubectl(folder.path());
    let watch =
        Process::spawn(&mut kubectl.command("get jobs -w"), &folder.path().join("watch.log")).unwrap();
    custom_resources(&kubectl);
    generated_objects(&kubectl);
    a_job_from_start_to_finish(&kubectl);
    assert!(
        watch.log().lines().any(|line| line.starts_with("train") && line.contains("Complete")),
        "{}",
        watch.log()
    );
}

fn custom_resources(kubectl: &Kubectl) {
    let sized = |size: i32| widget("a", json!({"spec": {"size": size}}));
    kubectl.send("apply", &widget_definition(), "created");
    kubectl.check("wait crd/widgets.example.com --for=condition=Established", "condition met");
    kubectl.send("apply", &sized(1), "created");
    kubectl.send("apply", &sized(1), "unchanged");
    kubectl.send("apply", &json!({"apiVersion": "v1", "kind": "List", "items": [sized(2)]}), "configured");
    kubectl.send("apply --server-side", &sized(3), "serverside-applied");
    kubectl.send("apply --server-side --field-manager=other", &sized(4), r#"conflict with "kubectl""#);
    kubectl.send("create", &widget("b", json!({"spec": {"typo": 1}})), r#"unknown field "spec.typo""#);
    kubectl.send(
        "create --validate=warn",
        &widget("b", json!({"spec": {"typo": 1}})),
        "Warning: unknown field",
    );
    kubectl.check("get widgets.v1.example.com", "NAME SIZE READY a 3 b");
    kubectl
        .check(r#"patch wd a --type=merge -p {"spec":{"size":-1}}"#, "should be greater than or equal to 0");
    kubectl.check("describe wd a", "Size: 3");
    kubectl.check("explain widgets.spec", "size <integer>");
    kubectl.check("delete wd --all", r#""b" deleted"#);
}

fn generated_objects(kubectl: &Kubectl) {
    kubectl.check("get --raw /version", "v1.34");
    kubectl.check("create namespace team", "created");
    kubectl.check("create -n team secret generic s --from-literal=a=b", "created");
    kubectl.check("create -n team job j --image=busybox -- sleep 1", "created");
    kubectl.check("create priorityclass low --value=-5", "created");
    kubectl.check(
        "get -n team secret/s job/j pc/low -o jsonpath={..data}{..command}{..value}",
        r#"{"a":"Yg=="}["sleep","1"]-5"#,
    );
    kubectl.check("get all -A", "job.batch/j");
    kubectl.check("describe namespace team", "Status: Active");
    kubectl.check("delete namespace team", "deleted");
}

fn a_job_from_start_to_finish(kubectl: &Kubectl) {
    let train = |spec| {
        with(job("train", spec), json!({"metadata": {"annotations": {"berth/sandbox-runtime": "200ms"}}}))
    };
    kubectl.send(
        "create",
        &with(reference("v1", "Node", "", "n"), json!({"status": {"capacity": {"cpu": "2"}}})),
        "created",
    );
    kubectl.send(
        "apply",
        &train(json!({"suspend": true, "paralelism": 2})),
        r#"unknown field "spec.paralelism""#,
    );
    kubectl.send("apply", &train(json!({"suspend": true})), "created");
    kubectl.send("apply", &train(json!({"suspend": true, "backoffLimit": 1})), "configured");
    kubectl.check(r#"patch job train -p {"spec":{"suspend":false}}"#, "patched");
    kubectl.check("wait job/train --for=condition=Complete --timeout=60s", "condition met");
    kubectl.check("get pods", "0/1 Completed n");
    kubectl.check("describe job train", "1 Succeeded");
    kubectl.check("describe pods", "Controlled By: Job/train");
    kubectl.check("describe node n", "Allocatable: cpu: 2");
    kubectl.check("delete job train --cascade=foreground", "deleted");
    kubectl.check("get pods", "No resources found");
}
