//! One Workload: its life, and why it waits.

use berth_api::resource::Key;
use berth_control::explain::Audience;
use berth_control::mirror::WorkloadEvent;
use serde_json::{Value, json};

use super::ViewResult;
use crate::cluster_cache::{ClusterCache, ClusterState};
use crate::query::Query;
use crate::recent_events::{CAPACITY, redacted};
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const MAX_SHOWN: usize = 50;

pub(super) fn render(cluster_state: &mut ClusterState, query: &Query, rights: &Rights) -> ViewResult {
    let (key, sees_all) = (query.key()?, rights.contains(&Right::AllWorkloads));
    let (mirror, successor) = (&cluster_state.mirror, cluster_state.mirror.successor(&key));
    let Some((uid, workload)) = mirror.workload(&key) else {
        return Ok(json!({"absence": Refusal::no_such("Workload", &key).message, "successor": successor}));
    };
    let own = cluster_state.recent_events.newest_first().filter(|it| it.uid == uid).take(MAX_SHOWN);
    let mut own: Vec<_> = own.cloned().collect();
    own.reverse();
    let mut timeline = mirror.timeline(&key, own);
    for step in timeline.iter_mut().flat_map(|it| &mut it.steps) {
        step.event = redacted(&step.event, sees_all);
    }
    let victims: Vec<_> =
        cluster_state.recent_events.newest_first().filter(|it| it.by_uid.as_deref() == Some(uid)).collect();
    let is_named = |it: &&&WorkloadEvent| sees_all || it.workload.namespace == key.namespace();
    Ok(json!({
        "workload": workload,
        "successor": successor,
        "timeline": timeline,
        "victims": {"total": victims.len(), "rows": victims.iter().filter(is_named).take(MAX_SHOWN).collect::<Vec<_>>()},
        "remembered": CAPACITY,
    }))
}

/// The words of `berth explain`, for the same audience as the visibility API would have.
pub(crate) async fn explanation(cluster_cache: &ClusterCache, key: Key, rights: &Rights) -> ViewResult {
    let audience = match [Right::AllWorkloads, Right::ClusterQueues].iter().all(|it| rights.contains(it)) {
        true => Some(Audience::Everyone),
        false => rights.contains(&Right::Positions).then_some(Audience::OwnNamespace),
    };
    let missing_right = audience.is_none().then(|| Right::Positions.lack(key.namespace()));
    // An explanation holds a copy of the engine, so the permit is taken first.
    let turn = cluster_cache.trials.wait().await;
    let explainer = cluster_cache.ask(move |cluster_state| {
        cluster_state.mirror.explainer_for(&key, audience).ok_or_else(|| Refusal::no_such("Workload", &key))
    });
    let explainer = explainer.await?;
    let mut answer = turn.run(move || explainer.answer()).await?;
    answer.missing_right = missing_right;
    let words = cluster_cache.ask(move |cluster_state| {
        cluster_state.mirror.name_jobs(&mut answer);
        Ok(in_words(&answer))
    });
    words.await
}

pub(crate) fn in_words(answer: &berth_control::explain::Explanation) -> Value {
    let paragraphs = berth_insight::explain::lines(answer).into_iter().map(|lines| {
        lines.into_iter().map(|line| json!({"depth": line.depth, "text": line.text})).collect::<Value>()
    });
    json!({"state": answer.state, "paragraphs": paragraphs.collect::<Value>()})
}
