//! `berth manifests`, and the chart that must give the same.

use berth_api::KueueVersion;
use berth_api::documents::read;
use berth_testbed::fixtures::With;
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
    let described: Vec<_> = hooks
        .iter()
        .map(|hook| format!("{} {}", hook["name"], hook["failurePolicy"]).replace('"', ""))
        .collect();
    let own = ["clusterqueue", "resourceflavor", "workload"].map(|kind| format!("m{kind}.kb.io Fail"));
    let of_jobs = ["job", "pod", "deployment"]
        .map(|kind| [format!("m{kind}.kb.io Fail"), format!("unqueued.m{kind}.kb.io Ignore")]);
    let of_cronjobs = ["mcronjob.kb.io Fail", "unmarked.mcronjob.kb.io Ignore"].map(String::from);
    assert_eq!(described, [&own[..], &of_jobs.concat(), &of_cronjobs].concat());
    for pair in hooks[own.len()..].chunks(2) {
        let [one, other] =
            [0, 1].map(|index| pair[index]["matchConditions"][0]["expression"].as_str().unwrap());
        assert_eq!(other.strip_prefix('!'), Some(one), "each job goes to one of the two");
    }
    let all = printed(&shell, "berth manifests --all-kinds").await;
    assert_eq!(
        of_kind(&all, "MutatingWebhookConfiguration")["webhooks"].as_array().unwrap().len(),
        3 + 2 * 19
    );
    let refusal = shell.output("berth manifests --kinds batch/jobs").await;
    assert!(
        refusal.contains("integrations.frameworks[0]") && refusal.contains("exit status: 1"),
        "{refusal}"
    );
}

#[tokio::test]
async fn two_replicas_get_a_disruption_budget_and_a_slow_loop_has_an_alert() {
    let shell = Shell::without_cluster();
    assert!(printed(&shell, "berth manifests").await.iter().all(|it| it["kind"] != "PodDisruptionBudget"));
    let objects = printed(&shell, "berth manifests --replicas 2 --prometheus").await;
    assert_eq!(
        of_kind(&objects, "PodDisruptionBudget")["spec"]["selector"],
        of_kind(&objects, "Deployment")["spec"]["selector"]
    );
    let rules = of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"].as_array().unwrap();
    assert!(rules.iter().any(|rule| rule["expr"].as_str().unwrap().contains("berth_longest_turn_seconds")));
}

#[tokio::test]
async fn cert_manager_takes_over_every_certificate() {
    let objects =
        printed(&Shell::without_cluster(), "berth manifests --cert-manager -n ops --kueue-version 0.19")
            .await;
    assert!(objects.iter().all(|object| object["kind"] != "Secret"));
    let injected = |it: &&Value| {
        it["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "ops/kueue-serving-cert"
    };
    assert_eq!(objects.iter().filter(injected).count(), 2 + 5);
    let text = of_kind(&objects, "ConfigMap")["data"]["controller_manager_config.yaml"].as_str();
    assert!(
        !berth_api::config::Settings::load(KueueVersion::V0_19, text, None, None)
            .unwrap()
            .internal_cert_management
            .enable
    );
    let mounts =
        &of_kind(&objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]["volumeMounts"];
    let volumes: Vec<_> = mounts.as_array().unwrap().iter().map(|mount| &mount["name"]).collect();
    assert_eq!(volumes, ["manager-config", "cert", "cert", "cert", "cert"]);
}

#[tokio::test]
async fn with_cert_manager_the_scraper_checks_whom_it_gives_its_token() {
    let objects = printed(&Shell::without_cluster(), "berth manifests --cert-manager --prometheus").await;
    let tls = &of_kind(&objects, "ServiceMonitor")["spec"]["endpoints"][0]["tlsConfig"];
    assert_eq!(tls["serverName"], "kueue-controller-manager-metrics-service.kueue-system.svc");
    assert!(tls["insecureSkipVerify"].is_null());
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
    let selector = json!({"matchLabels": {"team": "yes"}, "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kube-system", "ops"]}]});
    for (name, takes_all) in [("some", false), ("all", true)] {
        let fields =
            json!({"managedJobsNamespaceSelector": selector, "manageJobsWithoutQueueName": takes_all});
        let configuration = berth_api::manifests::configuration_for(&["batch/job", "pod"]).with(fields);
        shell.write(name, configuration.to_string());
        shell.write(format!("{name}-values"), json!({"configuration": configuration}).to_string());
    }
    let configured = [
        ("--set kueueVersion=0.19", "--kueue-version 0.19"),
        ("-f some-values", "--config some"),
        ("-f all-values", "--config all"),
    ];
    for (values, flags) in [("", ""), (&all_values, all_flags)].into_iter().chain(configured) {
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
