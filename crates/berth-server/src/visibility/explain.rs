//! The parameter `explain`: why one Workload of a LocalQueue waits.

use std::sync::Arc;

use berth_api::GROUP;
use berth_control::explain::{Audience, Explanation};
use berth_control::{NoAnswer, QueueName};
use http::StatusCode;
use jiff::Timestamp;
use serde_json::json;

use super::{Refusal, Visibility};
use crate::access::{User, Wanted};

impl Visibility {
    pub(super) async fn explain(
        &self,
        user: &User,
        queue: QueueName,
        workload: String,
    ) -> Result<Explanation, Refusal> {
        let QueueName::Local(queue) = queue else {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "explain: only a LocalQueue takes this parameter",
            ));
        };
        let absent =
            Refusal::new(StatusCode::NOT_FOUND, format!("LocalQueue {queue} has no Workload {workload:?}"));
        let audience = self.audience(user).await;
        let turn = Arc::clone(&self.explainer).lock_owned().await;
        let explainer =
            self.ask(move |control| control.explainer_for(Timestamp::now(), &queue, &workload, audience));
        let explainer = explainer
            .await
            .map_err(|cause| if cause == NoAnswer::Loading { Refusal::unavailable() } else { absent })?;
        let trials = tokio::task::spawn_blocking(move || {
            // The lock stays held even if the caller hangs up.
            let _turn = turn;
            explainer.answer()
        });
        trials.await.map_err(|_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the explanation failed"))
    }

    /// Other namespaces' jobs are named only to one who may read them, and the queues too.
    pub(super) async fn audience(&self, user: &User) -> Audience {
        for resource in ["clusterqueues", "workloads"] {
            if self
                .authorize(user, Wanted::Resource(json!({"group": GROUP, "resource": resource})))
                .await
                .is_err()
            {
                return Audience::OwnNamespace;
            }
        }
        Audience::Everyone
    }
}
