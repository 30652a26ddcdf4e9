use std::collections::BTreeMap;
use std::sync::Arc;

use berth_api::resource::Key;
use berth_engine::Usage;

use super::pod::{Deletion, Pod};
use super::{PodSetTerms, Stage, Summary, Terms};

/// Returns a running pod of the pod set `main`, with a controller, created with so many millicores.
fn pod(cpu: i128) -> Pod {
    let requests = Arc::new(vec![("cpu".into(), cpu)]);
    let first_requests = Some(Arc::clone(&requests));
    let (pod_set, node) = ("main".into(), "n1".into());
    Pod { pod_set, node, requests, first_requests, containers: 1, patience: Some(10), ..Pod::default() }
}

fn shutting_down(began: i64, presumed_gone_at: i64) -> Pod {
    Pod { deletion: Some(Deletion { began, presumed_gone_at, shorter_grace: None }), ..pod(1000) }
}

/// Reviews the pods at each of the seconds, against an admission of one pod of one core. The node `lost` no
/// longer counts from second 50.
fn review(pods: &[Pod], stage: Stage, seconds: &[i64]) -> Summary {
    let named = |(index, pod): (usize, &Pod)| (Key::new("team", &format!("p{index}")), pod.clone());
    let pods: BTreeMap<_, _> = pods.iter().enumerate().map(named).collect();
    let charge = vec![Usage { flavor: "plain".into(), resource: "cpu".into(), amount: 1000 }];
    let terms = Terms {
        pod_sets: vec![PodSetTerms { name: "main".into(), pods: 1, charge, containers: 1 }],
        stage,
        is_orphaned: false,
    };
    let lost = BTreeMap::from([("lost".into(), 50)]);
    seconds.iter().fold(Summary::default(), |before, now| before.next(&pods, &terms, &lost, *now))
}

fn excess(summary: &Summary) -> i128 {
    summary.excess().iter().map(|it| it.amount).sum()
}

#[test]
fn a_pod_counts_until_it_is_written_off() {
    for (pod, last) in [(shutting_down(0, 60), 59), (Pod { node: "lost".into(), ..pod(1000) }, 49)] {
        let (pods, at) = ([pod], |pods: &[Pod], second| review(pods, Stage::Draining, &[second]));
        assert_eq!((at(&pods, last).live_pods("main"), at(&pods, last).review_at()), (1, Some(last + 1)));
        assert!(at(&pods, last + 1).has_only_lost_pods());
    }
}

#[test]
fn a_gated_pod_counts_only_as_one_without_a_node() {
    let gated = Pod { gated: true, ..pod(9000) };
    let many = review(&[gated.clone(), gated.clone(), gated], Stage::Running, &[0, 60]);
    assert_eq!((many.are_scheduled(), many.live_pods("main"), many.review_at()), (Some(false), 0, None));
    assert_eq!(many, review(&[Pod { gated: true, ..pod(1) }], Stage::Running, &[0]));
}

#[test]
fn a_pod_that_was_created_larger_is_only_reported() {
    let summary = review(&[pod(1500)], Stage::Running, &[0, 3600]);
    assert_eq!(summary.oversized(), Some((1, "Pod p0 requests 1500m of cpu, and is charged for 1")));
    assert_eq!((summary.growth(), excess(&summary)), (None, 0));
}

#[test]
fn a_resize_stops_the_job_only_if_it_goes_up_and_past_the_charge() {
    let grows = |first: Option<i128>, now, containers| {
        let first_requests = first.map(|cpu| pod(cpu).requests);
        review(&[Pod { first_requests, containers, ..pod(now) }], Stage::Running, &[0]).growth().is_some()
    };
    assert!(grows(Some(1000), 1001, 1) && grows(Some(1500), 1600, 2) && grows(None, 1001, 1));
    assert!(!grows(Some(500), 1000, 1) && !grows(Some(1500), 1200, 2) && !grows(None, 1200, 2));
}

#[test]
fn a_surplus_pod_is_charged_at_once_and_stops_the_job_if_it_stays() {
    let pods = [pod(1000), pod(1000)];
    let early = review(&pods, Stage::Running, &[100, 109]);
    assert_eq!((excess(&early), early.growth(), early.review_at()), (1000, None, Some(110)));
    let late = review(&pods, Stage::Running, &[100, 110]);
    assert_eq!(late.growth(), Some("Pod set main has 2 pods, and is charged for 1"));
}

#[test]
fn one_predecessor_may_shut_down_beside_a_pod_for_ten_minutes() {
    let old = shutting_down(0, 9000);
    let pods = [old.clone(), pod(1000), old];
    let overlapping = review(&pods[..2], Stage::Running, &[0, 599]);
    assert_eq!((excess(&overlapping), overlapping.growth()), (1000, None));
    assert!(review(&pods[..2], Stage::Running, &[0, 600, 610]).growth().is_some());
    assert!(review(&pods, Stage::Running, &[0, 10]).growth().is_some());
}

#[test]
fn berth_deletes_only_the_pods_that_must_go_and_that_nothing_else_will_delete() {
    let pods = [Pod { patience: None, ..pod(1000) }, pod(1000), Pod { queued: true, ..pod(1000) }];
    let deleted = |stage, seconds: &[i64]| {
        review(&pods, stage, seconds).abandoned.iter().map(Key::name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(deleted(Stage::Draining, &[0, 3600]), "");
    assert_eq!(deleted(Stage::Finished, &[0, 3600]), "");
    assert_eq!(deleted(Stage::Stopping, &[0, 3600]), "p0");
    assert_eq!(deleted(Stage::Abandoned, &[0, 9]), "p0");
    assert_eq!(deleted(Stage::Abandoned, &[0, 10]), "p0 p1");
}

#[test]
fn a_pod_that_has_no_node_when_its_job_has_finished_is_deleted() {
    let pods = [Pod { node: "".into(), ..pod(1000) }];
    assert!(!review(&pods, Stage::Finished, &[0, 9]).has_abandoned_pods());
    assert!(review(&pods, Stage::Finished, &[0, 10]).has_abandoned_pods());
}
