use serde_json::json;

use super::Budgets;
use crate::base::{Action, Effects, Lane, Plan, Source, Write};
use crate::scheduler::Scheduler;
use crate::store::Store;
use crate::store::fixtures::{NOW, check_plan, enqueued, key, status, with_raw};

#[test]
fn a_workload_is_not_deleted_until_the_ledger_has_its_run() {
    let mut store =
        Store::for_test(&json!({}), &json!({"metadata": {"annotations": {"berth/accounting": "true"}}}));
    store.add_workload(&json!({"status": status("QuotaReserved Admitted")}));
    let mut scheduler = Scheduler::new(store.settings());
    scheduler.sync_queue("cq", true, &store);
    scheduler.sync_rules(&store, &Source::ClusterQueue.named("cq"));
    scheduler.sync_policy(&"cq".into());
    let (mut budgets, mut effects, workload) =
        (Budgets::default(), Effects::default(), Source::Workload.at(&key("w")));
    let deletion = || Plan::from(Write::new(Lane::Tidy, workload.clone(), Action::Delete));

    let mut plan = deletion();
    budgets.hold_write(&store, &mut scheduler, &workload, &mut plan, NOW, &mut effects);
    check_plan("before the ledger has the run", plan, "nothing");

    let ledger = enqueued(&mut effects).into_iter().find(|it| it.source == Source::UsageLedger).unwrap();
    let write = budgets.plan(&store, &scheduler, &ledger, NOW).unwrap().write.unwrap();
    let Action::CreateObject(config_map) = write.action else { panic!("no ledger is created") };
    with_raw(&ledger, &config_map, |raw| {
        budgets.on_change(&store, &mut scheduler, &ledger, Some(raw), &mut effects)
    })
    .unwrap();
    assert!(enqueued(&mut effects).contains(&workload));
    let rows = budgets.usage(&scheduler, berth_engine::Period::Day, 0..i64::MAX, std::iter::empty(), NOW);
    assert_eq!(rows.iter().map(|row| row.hours * 3600.0).sum::<f64>().round(), 60.0);

    let mut plan = deletion();
    budgets.hold_write(&store, &mut scheduler, &workload, &mut plan, NOW, &mut effects);
    check_plan("once it has", plan, "Delete Workload");
}
