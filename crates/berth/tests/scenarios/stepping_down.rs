//! When a manager that is asked to stop hands its Lease back.

use std::time::Duration;

use berth_api::config::DEFAULT_NAMESPACE;
use berth_embedded::{Direct, dispatcher_objects, worker_objects};
use berth_runtime::{BoxError, Client, ResponseBody, Transport};
use berth_testbed::fixtures::{With, job};
use berth_testbed::{Scene, reference};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use crate::team;

/// Writes land, but their replies are lost if `is_lossy`.
struct Line {
    server: Direct,
    is_lossy: bool,
}

impl Transport for Line {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        let is_lost = self.is_lossy && request.method() != http::Method::GET;
        let reply = self.server.send(request);
        Box::pin(async move { reply.await.and_then(|it| if is_lost { Err("reset".into()) } else { Ok(it) }) })
    }
}

/// Who holds the Lease after the manager has copied a Workload to a worker and stopped.
async fn holder_after_shutdown(is_lossy: bool) -> Value {
    let (home, worker) = (Scene::in_sandbox(json!({})).await, Scene::in_sandbox(json!({})).await);
    let (embedded, replica) = home.embedded().unwrap();
    let server = Direct(worker.embedded().unwrap().0.sandbox().clone());
    let kubeconfig = embedded.route_to("east", Client::new(Line { server, is_lossy }));
    home.create(worker_objects("east", DEFAULT_NAMESPACE, &kubeconfig)).await;
    home.create(dispatcher_objects("workers", &["east"])).await;
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "workers"}]}});
    home.queue(team(1).with_spec(checks)).await;
    home.create([job("train", "team", 1)]).await;
    let workload = home.workload("train").exists().await;
    worker.object("Workload", workload["metadata"]["name"].as_str().unwrap()).exists().await;

    replica.shut_down();
    tokio::time::sleep(Duration::from_secs(7)).await;
    let leases = home.api.list(&reference("coordination.k8s.io/v1", "Lease", DEFAULT_NAMESPACE, "")).await;
    leases.unwrap()[0]["spec"]["holderIdentity"].clone()
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_left_to_expire_only_while_a_write_to_a_worker_may_still_land() {
    assert_eq!(holder_after_shutdown(false).await, "");
    assert_eq!(holder_after_shutdown(true).await, "sandbox_1");
}
