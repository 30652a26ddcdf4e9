//! The parameters `jobs`, `capacity`, `queues`, `usage` and `trial`, which need only the right to list a namespace's Workloads.

use std::sync::Arc;

use berth_api::SmolStr;
use berth_control::Period;
use berth_control::explain::Questions;
use berth_history::ReportFilter;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Refusal, Visibility};
use crate::access::User;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Question {
    namespace: Option<SmolStr>,
    /// For `jobs`: only the caller's own.
    mine: bool,
    /// For `trial`.
    job: Value,
}

impl Visibility {
    pub(super) async fn answer_tenant(
        &self,
        user: &User,
        name: &str,
        asked: Question,
    ) -> Result<String, Refusal> {
        let Question { namespace, mine, mut job } = asked;
        let visible = self.visible_namespaces(user, namespace.as_ref()).await?;
        let caller = user.username.clone();
        if name == "jobs" {
            let namespaces = namespace.map(|it| vec![it]).or(visible);
            let finish = move |lister: berth_control::explain::JobLister| {
                let mut jobs = lister.answer();
                jobs.retain(|job| !mine || job.user == caller || job.user.is_empty());
                json!({"jobs": jobs})
            };
            return self.work_out(move |it| it.jobs(namespaces.as_deref()), finish).await;
        }
        let namespace = namespace
            .ok_or_else(|| Refusal::new(StatusCode::BAD_REQUEST, format!("{name}: namespace is required")))?;
        match name {
            "capacity" => {
                self.work_out(move |it| it.capacity(&namespace, &caller), |it| json!({"queues": it.answer()}))
                    .await
            }
            "queues" => {
                self.work_out(move |it| it.cluster_queues(&namespace), |it| json!({"items": it})).await
            }
            _ => {
                let metadata = job.get_mut("metadata").and_then(Value::as_object_mut);
                let metadata = metadata.ok_or_else(|| {
                    Refusal::new(StatusCode::BAD_REQUEST, "trial: job.metadata is required")
                })?;
                metadata.insert("namespace".to_owned(), json!(namespace));
                let audience = self.audience(user).await;
                let finish = |tried: Result<berth_control::explain::Explainer, String>| match tried {
                    Ok(explainer) => json!({"explanation": explainer.answer()}),
                    Err(cause) => json!({"refusal": cause}),
                };
                self.work_out(move |it| it.trial(&job, &caller, audience), finish).await
            }
        }
    }

    pub(super) async fn usage(&self, user: &User, filter: ReportFilter) -> Result<String, Refusal> {
        let visible = self.visible_namespaces(user, filter.namespace.as_ref()).await?;
        let namespaces = filter.namespace.clone().map(|it| vec![it]).or(visible);
        let period = [Period::Day, Period::Week].into_iter().find(|it| it.as_str() == filter.period);
        let copy = move |questions: Questions| {
            let is_asked = |namespace: &str, queue: &str| {
                namespaces.as_ref().is_none_or(|all| all.iter().any(|it| it == namespace))
                    && filter.cluster_queue.as_ref().is_none_or(|it| it == queue)
            };
            questions.usage(period.unwrap_or(Period::Month), filter.days(), &is_asked)
        };
        self.work_out(copy, |(rows, warnings)| json!({"rows": rows, "warnings": warnings})).await
    }

    /// The scheduler stops only for `copy`. The rest is done on another thread, for one caller at a time.
    async fn work_out<T: Send + 'static, A: Serialize>(
        &self,
        copy: impl FnOnce(Questions) -> T + Send + 'static,
        finish: impl FnOnce(T) -> A + Send + 'static,
    ) -> Result<String, Refusal> {
        let (turn, now) = (Arc::clone(&self.explainer).lock_owned().await, self.manager.now());
        let copied = self
            .ask(move |control| control.questions(now).map(copy))
            .await
            .map_err(|_| Refusal::unavailable())?;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            serde_json::to_string(&finish(copied)).ok()
        });
        done.await
            .ok()
            .flatten()
            .ok_or_else(|| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the answer failed"))
    }
}
