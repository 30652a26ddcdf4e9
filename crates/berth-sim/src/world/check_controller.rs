//! This controller answers an admission check under field managers of its own, as a third party's would.

use berth_testbed::fixtures::{With, named};
use berth_testbed::{Api, Patch};
use serde_json::{Value, json};

use crate::journal::SharedJournal;
use crate::random::Random;
use crate::view::{Read, WORKLOADS};

pub(super) const CHECK: &str = "scan";
/// Every entry that it writes has this message, so that a checker can tell when the manager overwrites one.
pub(crate) const MESSAGE: &str = "written by the check controller";
/// It adds this condition and never removes it, so any loss is the manager's doing.
pub(crate) const CONDITION: &str = "example.com/Inspected";

enum Write {
    /// It owns the whole entry, together with the manager.
    Check(Value),
    /// It owns only the fields that it changed.
    PartOfCheck(usize, Value),
    Condition(Value),
}

pub(crate) async fn run(api: Api, journal: SharedJournal, mut random: Random) {
    let (api, applies) = (api.status(), random.percent(50));
    loop {
        tokio::time::sleep(random.millis(100..=1500)).await;
        let next = {
            let journal = journal.lock();
            let wanted = journal.view.all(WORKLOADS).filter_map(|it| Some((it, need(it)?)));
            random.any(wanted).map(|(workload, answers)| {
                let metadata = json!({"resourceVersion": workload["metadata"]["resourceVersion"]});
                let check = entry(workload, answers, journal.injects_faults, &mut random);
                let write = match check {
                    _ if !workload.is(CONDITION) && random.percent(20) => {
                        Write::Condition(condition(workload))
                    }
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
        journal.lock().note(format_args!(
            "the check controller writes {}: {:?}",
            workload.name(),
            outcome.map(drop)
        ));
    }
}

/// Returns true if the check is due for an answer, and false if it only lacks this controller's message.
fn need(workload: &Value) -> Option<bool> {
    let check = workload
        .checks()
        .find(|check| check["name"] == CHECK && check["state"] == "Pending")
        .filter(|_| !workload.is("Finished"))?;
    let answers = workload.is("QuotaReserved") && !workload.is("Evicted");
    (answers || check["message"] == "").then_some(answers)
}

fn entry(workload: &Value, answers: bool, injects_faults: bool, random: &mut Random) -> Value {
    let state = match answers {
        true if injects_faults => {
            random.one_of(["Ready", "Ready", "Ready", "Ready", "Retry", "Retry", "Rejected"])
        }
        true => "Ready",
        false => "Pending",
    };
    let time = &workload
        .condition("QuotaReserved")
        .map_or(&workload["metadata"]["creationTimestamp"], |it| &it["lastTransitionTime"]);
    json!({"name": CHECK, "state": state, "message": MESSAGE, "lastTransitionTime": time}).with(json!({
        "requeueAfterSeconds": (state == "Retry" && random.percent(60)).then(|| random.number(1..=6)),
        "podSetUpdates": (state == "Ready" && random.percent(40)).then(|| json!([{"name": "main", "labels": {"scanned": "yes"}}])),
    }))
}

fn condition(workload: &Value) -> Value {
    json!({"type": CONDITION, "status": "True", "reason": "Inspected", "message": "",
        "lastTransitionTime": workload["metadata"]["creationTimestamp"]})
}
