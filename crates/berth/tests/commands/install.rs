//! `berth manifests`, and the chart that must give the same.

use berth_api::documents::read;
use berth_testbed::{Cluster, program, reference};
use serde_json::{Value, json};

use crate::Shell;

async fn printed(shell: &Shell, line: &str) -> Vec<Value> {
    let text = shell.output(line).await;
    let objects = read(text.as_bytes()).unwrap_or_else(|error| panic!("{error}: {text:.500}"));
    objects.into_iter().map(|(_, object)| object).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

#[tokio::test]
async fn only_enabled_kinds_have_webhooks_and_every_new_job_is_mutated() {
    let shell = Shell::without_cluster();
    let objects = printed(&shell, "berth manifests --kinds batch/job,deployment").await;
    let hooks = of_kind(&objects, "MutatingWebhookConfiguration")["webhooks"].as_array().unwrap();
    let conditional = |hook: &Value| (hook["name"].clone(), hook.get("matchConditions").is_some());
    let expected = [
        ("clusterqueue", false),
        ("resourceflavor", false),
        ("workload", true),
        ("job", false),
        ("pod", false),
        ("deployment", false),
    ];
    assert!(
        hooks.iter().map(conditional).eq(expected.map(|(kind, has)| (json!(format!("m{kind}.kb.io")), has)))
    );
    let all = printed(&shell, "berth manifests --all-kinds").await;
    assert_eq!(of_kind(&all, "MutatingWebhookConfiguration")["webhooks"].as_array().unwrap().len(), 21);
    let refusal = shell.output("berth manifests --kinds batch/jobs").await;
    assert!(
        refusal.contains("integrations.frameworks[0]") && refusal.contains("exit status: 1"),
        "{refusal}"
    );
}

#[tokio::test]
async fn cert_manager_takes_over_every_certificate() {
    let objects = printed(&Shell::without_cluster(), "berth manifests --cert-manager -n ops").await;
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));
    let injected = |it: &&Value| {
        it["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "ops/kueue-serving-cert"
    };
    assert_eq!(objects.iter().filter(injected).count(), 2 + 5);
    let text = of_kind(&objects, "ConfigMap")["data"]["controller_manager_config.yaml"].as_str();
    assert!(!berth_api::config::Settings::load(text, None, None).unwrap().internal_cert_management.enable);
    let mounts =
        &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
    let volumes: Vec<_> = mounts.as_array().unwrap().iter().map(|mount| &mount["name"]).collect();
    assert_eq!(volumes, ["manager-config", "cert", "cert", "cert", "cert"]);
}

/// Without what only Helm needs, with the Configuration parsed, and in one order.
fn comparable(mut objects: Vec<Value>) -> Vec<Value> {
    objects.retain(|object| object["kind"] != "Namespace");
    for object in &mut objects {
        if let Some(text) = object.pointer_mut("/data/controller_manager_config.yaml") {
            *text = read(text.as_str().unwrap().as_bytes()).unwrap().remove(0).1;
        }
        object
            .pointer_mut("/spec/template/metadata")
            .and_then(|it| it.as_object_mut()?.remove("annotations"));
        let metadata = object["metadata"].as_object_mut().unwrap();
        metadata.get_mut("annotations").and_then(|it| it.as_object_mut()?.remove("helm.sh/resource-policy"));
        metadata.retain(|_, value| *value != json!({}));
    }
    objects.sort_by_key(|object| (object["kind"].to_string(), object["metadata"]["name"].to_string()));
    objects
}

#[tokio::test]
#[ignore = "needs helm, etcd and kube-apiserver"]
async fn the_chart_gives_what_is_printed_and_installs() {
    let (shell, helm) = (Shell::without_cluster(), program("helm").unwrap());
    let helm = helm.display();
    let linted = shell.output(&format!("berth manifests --chart chart && {helm} lint chart")).await;
    assert!(linted.contains("0 chart(s) failed"), "{linted}");
    let addons =
        ["certManager", "dashboard", "populator", "prometheus"].map(|it| format!("{it}.enabled=true"));
    let all_values = format!(
        "--set {},replicas=2,image=own:1,'configuration.integrations.frameworks={{statefulset}}'",
        addons.join(",")
    );
    let all_flags =
        "--cert-manager --dashboard --populator --prometheus --replicas 2 --image own:1 --kinds statefulset";
    for (values, flags) in [("", ""), (&all_values, all_flags)] {
        let rendered =
            printed(&shell, &format!("{helm} template berth chart -n ops --kube-version 1.34.0 {values}"))
                .await;
        let (rendered, own) = (
            comparable(rendered),
            comparable(printed(&shell, &format!("berth manifests -n ops {flags}")).await),
        );
        assert_eq!(rendered.len(), own.len());
        rendered.iter().zip(&own).for_each(|(rendered, own)| assert_eq!(rendered, own));
    }

    let cluster = Cluster::start().await.unwrap();
    shell.write("kubeconfig", std::fs::read(cluster.kubeconfig()).unwrap());
    let line = format!("{helm} install berth chart -n ops --create-namespace --set dashboard.enabled=true");
    let installed = shell.output(&line).await;
    assert!(installed.contains("STATUS: deployed"), "{installed}");
    let deployment =
        cluster.api().get(&reference("apps/v1", "Deployment", "ops", "kueue-controller-manager")).await;
    assert_eq!(deployment.unwrap()["spec"]["replicas"], 1);
}
