//! One Workload: its life, and why it waits.

use berth_api::resource::Key;
use berth_control::explain::Audience;
use berth_control::mirror::Happening;
use serde_json::{Value, json};

use super::Drawn;
use crate::journal::{CAPACITY, censored};
use crate::observatory::{Observatory, Picture};
use crate::query::Query;
use crate::refusal::Refusal;
use crate::rights::{Right, Rights};

const MOST_SHOWN: usize = 50;

pub(super) fn draw(picture: &mut Picture, query: &Query, rights: &Rights) -> Drawn {
    let (key, sees_all) = (query.key()?, rights.contains(&Right::AllWorkloads));
    let (uid, workload) = picture.mirror.workload(&key).ok_or_else(|| Refusal::no_such("Workload", &key))?;
    let own = picture.journal.newest_first().filter(|it| it.uid == uid).take(MOST_SHOWN);
    let victims: Vec<_> =
        picture.journal.newest_first().filter(|it| it.by_uid.as_deref() == Some(uid)).collect();
    let is_named = |it: &&&Happening| sees_all || it.workload.namespace == key.namespace();
    Ok(json!({
        "workload": workload,
        "happenings": own.map(|it| censored(it, sees_all)).collect::<Vec<_>>(),
        "victims": {"total": victims.len(), "rows": victims.iter().filter(is_named).take(MOST_SHOWN).collect::<Vec<_>>()},
        "remembered": CAPACITY,
    }))
}

/// The words of `berth explain`, for the same audience as the visibility API would have.
pub(crate) async fn explanation(observatory: &Observatory, key: Key, rights: &Rights) -> Drawn {
    let audience = match [Right::AllWorkloads, Right::ClusterQueues].iter().all(|it| rights.contains(it)) {
        true => Some(Audience::Everyone),
        false => rights.contains(&Right::Positions).then_some(Audience::OwnNamespace),
    };
    let missing_right = audience.is_none().then(|| Right::Positions.lack(key.namespace()));
    // An inquiry holds a copy of the engine, so the turn comes first.
    let turn = observatory.trials.wait().await;
    let inquiry = observatory.ask(move |picture| {
        picture.mirror.inquire(&key, audience).ok_or_else(|| Refusal::no_such("Workload", &key))
    });
    let inquiry = inquiry.await?;
    let mut answer = turn.run(move || inquiry.answer()).await?;
    answer.missing_right = missing_right;
    let words = observatory.ask(move |picture| {
        picture.mirror.name_jobs(&mut answer);
        let paragraphs = berth_insight::explain::lines(&answer).into_iter().map(|lines| {
            lines.into_iter().map(|line| json!({"depth": line.depth, "text": line.text})).collect::<Value>()
        });
        Ok(json!({"state": answer.state, "paragraphs": paragraphs.collect::<Value>()}))
    });
    words.await
}
