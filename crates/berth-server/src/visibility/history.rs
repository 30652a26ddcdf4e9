//! The parameters `history` and `report`.
//!
//! They are taken at the root of a version. The API server lets every user through to that path, so Kueue's roles need no
//! change, and the rights are checked here.

use berth_api::{GROUP, SmolStr};
use berth_history::{Database, Filter, ReportFilter, Visible};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Refusal, Visibility};
use crate::access::{Denial, User, Wanted};

/// Each namespace costs an access review.
const MAX_NAMESPACES: usize = 200;

pub(super) fn parse<T: DeserializeOwned>(parameter: &str, text: &str) -> Result<T, Refusal> {
    serde_json::from_str(text)
        .map_err(|cause| Refusal::new(StatusCode::BAD_REQUEST, format!("{parameter}: {cause}")))
}

fn failure(error: &berth_history::Error) -> Refusal {
    tracing::warn!(%error, "cannot read the history");
    Refusal::new(StatusCode::BAD_GATEWAY, error.for_tenants())
}

fn answer(result: Result<impl serde::Serialize, berth_history::Error>) -> Result<String, Refusal> {
    result.map(|it| json!(it).to_string()).map_err(|error| failure(&error))
}

impl Visibility {
    pub(super) async fn history(&self, user: &User, filter: Filter) -> Result<String, Refusal> {
        let (database, visible) = self.history_for(user, filter.namespace.as_ref()).await?;
        answer(database.page(&filter, &visible, self.manager.now().as_second()).await)
    }

    pub(super) async fn report(&self, user: &User, filter: ReportFilter) -> Result<String, Refusal> {
        let (database, visible) = self.history_for(user, filter.namespace.as_ref()).await?;
        answer(database.report(&filter, &visible, self.manager.now().as_second()).await)
    }

    async fn history_for(
        &self,
        user: &User,
        namespace: Option<&SmolStr>,
    ) -> Result<(&Database, Visible), Refusal> {
        let absent = || {
            Refusal::new(StatusCode::NOT_IMPLEMENTED, "the manager keeps no history; start it with --history")
        };
        let database = self.database.as_ref().ok_or_else(absent)?;
        // A namespace keeps its history when its last LocalQueue is deleted.
        let mut earlier = Vec::new();
        if namespace.is_none() {
            earlier = database.namespaces().await.map_err(|error| failure(&error))?;
            let existing = |control: &berth_control::Control| {
                earlier.into_iter().filter(|name| control.has_namespace(name)).collect()
            };
            earlier = self.manager.ask(existing).await.ok_or_else(Refusal::unavailable)?;
        }
        let namespaces = self.visible_among(user, namespace, earlier).await?;
        let cluster =
            self.manager.ask(berth_control::Control::cluster_uid).await.filter(|uid| !uid.is_empty());
        Ok((database, Visible { cluster: Some(cluster.ok_or_else(Refusal::unavailable)?), namespaces }))
    }

    /// Returns the namespaces whose Workloads the user may list, or `None` for all. With `asked`, no other is tried.
    pub(super) async fn visible_namespaces(
        &self,
        user: &User,
        asked: Option<&SmolStr>,
    ) -> Result<Option<Vec<SmolStr>>, Refusal> {
        self.visible_among(user, asked, Vec::new()).await
    }

    /// It tries the namespaces that have a LocalQueue, and `others`.
    async fn visible_among(
        &self,
        user: &User,
        asked: Option<&SmolStr>,
        others: Vec<String>,
    ) -> Result<Option<Vec<SmolStr>>, Refusal> {
        if self.may_list_workloads(user, "").await? {
            return Ok(None);
        }
        let mut candidates =
            asked.map_or_else(|| self.manager.view().queued_namespaces(), |name| [name.clone()].into());
        candidates.extend(others.into_iter().map(SmolStr::from));
        if candidates.len() > MAX_NAMESPACES {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("over {MAX_NAMESPACES} namespaces have queues; name yours with -n"),
            ));
        }
        let mut visible = Vec::new();
        for namespace in candidates {
            if self.may_list_workloads(user, &namespace).await? {
                visible.push(namespace);
            }
        }
        let place = asked
            .map_or("any namespace that has a LocalQueue".to_owned(), |name| format!("namespace {name:?}"));
        let denial = Refusal::new(
            StatusCode::FORBIDDEN,
            format!("user {:?} may not list workloads in {place}", user.username),
        );
        if visible.is_empty() { Err(denial) } else { Ok(Some(visible)) }
    }

    async fn may_list_workloads(&self, user: &User, namespace: &str) -> Result<bool, Denial> {
        let right = json!({"verb": "list", "group": GROUP, "resource": "workloads", "namespace": namespace});
        match self.authorize(user, Wanted::Resource(right)).await {
            Err(Denial::Forbidden(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }
}
