//! An outside controller, which answers admission checks under field managers of its own.

use berth_testbed::fixtures::{With, named};
use berth_testbed::{Api, Patch};
use serde_json::{Value, json};

use crate::dice::Dice;
use crate::journal::Shared;
use crate::view::{Read, WORKLOADS};

pub(super) const CHECK: &str = "scan";
/// The message of every check that it has written.
pub(crate) const SIGNATURE: &str = "written by the outside controller";
/// A condition that it adds, and never takes away.
pub(crate) const CONDITION: &str = "example.com/Inspected";

enum Write {
    /// It owns the whole entry, together with the manager.
    Check(Value),
    /// It owns only the fields that it changed.
    PartOfCheck(usize, Value),
    Condition(Value),
}

pub(crate) async fn run(api: Api, journal: Shared, mut dice: Dice) {
    let (api, applies) = (api.status(), dice.percent(50));
    loop {
        tokio::time::sleep(dice.millis(100..=1500)).await;
        let next = {
            let journal = journal.lock();
            let wanted = journal.view.all(WORKLOADS).filter_map(|it| Some((it, need(it)?)));
            dice.any(wanted).map(|(workload, answers)| {
                let metadata = json!({"resourceVersion": workload["metadata"]["resourceVersion"]});
                let check = entry(workload, answers, journal.stormy, &mut dice);
                let write = match check {
                    _ if !workload.is(CONDITION) && dice.percent(20) => Write::Condition(condition(workload)),
                    check if applies => Write::Check(check),
                    check => Write::PartOfCheck(
                        workload.checks().take_while(|it| it["name"] != CHECK).count(),
                        check,
                    ),
                };
                (named("Workload", workload.name()).with(json!({"metadata": metadata})), write)
            })
        };
        let Some((workload, write)) = next else { continue };
        let apply = async |manager, status| {
            api.manager(manager).force().apply(&workload.clone().with(json!({"status": status}))).await
        };
        let outcome = match write {
            Write::Condition(condition) => apply("inspector", json!({"conditions": [condition]})).await,
            Write::Check(check) => apply("checker", json!({"admissionChecks": [check]})).await,
            Write::PartOfCheck(index, check) => {
                let fields = check.as_object().into_iter().flatten();
                let adds = fields.map(|(field, value)| json!({"op": "add", "path": format!("/status/admissionChecks/{index}/{field}"), "value": value}));
                api.manager("checker").patch(&workload, Patch::Json(adds.collect())).await
            }
        };
        journal.lock().note(format_args!("outsider writes {}: {:?}", workload.name(), outcome.map(drop)));
    }
}

/// `true` for a verdict, and `false` for only a word that it has seen the Workload.
fn need(workload: &Value) -> Option<bool> {
    let check = workload
        .checks()
        .find(|check| check["name"] == CHECK && check["state"] == "Pending")
        .filter(|_| !workload.is("Finished"))?;
    let answers = workload.is("QuotaReserved") && !workload.is("Evicted");
    (answers || check["message"] == "").then_some(answers)
}

fn entry(workload: &Value, answers: bool, stormy: bool, dice: &mut Dice) -> Value {
    let state = match answers {
        true if stormy => dice.one_of(["Ready", "Ready", "Ready", "Ready", "Retry", "Retry", "Rejected"]),
        true => "Ready",
        false => "Pending",
    };
    let time = &workload
        .condition("QuotaReserved")
        .map_or(&workload["metadata"]["creationTimestamp"], |it| &it["lastTransitionTime"]);
    json!({"name": CHECK, "state": state, "message": SIGNATURE, "lastTransitionTime": time}).with(json!({
        "requeueAfterSeconds": (state == "Retry" && dice.percent(60)).then(|| dice.number(1..=6)),
        "podSetUpdates": (state == "Ready" && dice.percent(40)).then(|| json!([{"name": "main", "labels": {"scanned": "yes"}}])),
    }))
}

fn condition(workload: &Value) -> Value {
    json!({"type": CONDITION, "status": "True", "reason": "Inspected", "message": "",
        "lastTransitionTime": workload["metadata"]["creationTimestamp"]})
}
