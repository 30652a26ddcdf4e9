//! The sandbox's behavior, and that a real kube-apiserver agrees with it.

#![allow(clippy::unwrap_used)]

mod bad_input;
mod collector;
mod differential;
mod kubectl;
mod rest;
mod schemas;
mod stand_ins;
mod watch;
mod webhooks;

use berth_sandbox::{Sandbox, Settings};
use berth_testbed::{Api, ApiError, parse_yaml, reference};
use serde_json::{Value, json};

fn sandbox(change: impl FnOnce(&mut Settings)) -> Sandbox {
    let mut settings = Settings { start: "2026-01-01T00:00:00Z".parse().unwrap(), ..Settings::default() };
    change(&mut settings);
    Sandbox::new(settings)
}

/// A sandbox that serves Widgets, and its client.
async fn with_widgets() -> (Sandbox, Api) {
    let sandbox = sandbox(|_| {});
    let api = Api::in_process(&sandbox);
    api.install(&[widget_definition()]).await.unwrap();
    (sandbox, api)
}

fn widget_definition() -> Value {
    parse_yaml(include_str!("widget.yaml")).unwrap().remove(0)
}

/// `base`, with `fields` merged in.
fn with(mut base: Value, fields: Value) -> Value {
    match fields {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(name, value)| base[&name] = with(base[&name].take(), value));
            base
        }
        other => other,
    }
}

fn widget(name: &str, fields: Value) -> Value {
    with(reference("example.com/v1", "Widget", "default", name), fields)
}

fn config_map(name: &str, metadata: Value) -> Value {
    with(reference("v1", "ConfigMap", "default", name), json!({"metadata": metadata}))
}

fn pod_spec(cpu: &str) -> Value {
    json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1", "resources": {"requests": {"cpu": cpu}}}]})
}

fn job(name: &str, spec: Value) -> Value {
    with(
        reference("batch/v1", "Job", "default", name),
        json!({"spec": with(json!({"template": {"spec": pod_spec("1")}}), spec)}),
    )
}

fn names(objects: &[Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, ApiError>, code: u16, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.code == code && error.to_string().contains(words),
        "wanted {code} with {words:?}, got {error:.1000}"
    );
}

/// Runs each scenario on its own sandbox, and all of them on one real server.
macro_rules! on_both_servers {
    ($($scenario:ident),+ $(,)?) => {
        mod in_process {
            $(#[tokio::test]
            async fn $scenario() {
                super::$scenario(crate::with_widgets().await.1).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs etcd and kube-apiserver"]
        async fn a_real_server_agrees() {
            let cluster = berth_testbed::Cluster::start().await.unwrap();
            cluster.api().install(&[crate::widget_definition()]).await.unwrap();
            $($scenario(cluster.api()).await;)+
        }
    };
}
use on_both_servers;
