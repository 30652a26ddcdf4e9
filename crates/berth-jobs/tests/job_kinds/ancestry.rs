//! Which job's Workload covers a child.

use berth_api::meta::{ObjectMeta, OwnerReference};
use berth_jobs::{Ancestry, Owner, ancestry};
use serde_json::json;

use crate::KINDS;

/// An owner's API version and kind, and whether it names a queue.
type Link = (&'static str, &'static str, bool);

fn reference((api_version, kind, _): Link, level: usize) -> OwnerReference {
    let reference = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "uid": level.to_string(), "controller": true});
    serde_json::from_value(reference).unwrap()
}

/// The owners go from the direct controller upwards. Each has its level as its UID.
fn search(links: &[Link]) -> Ancestry {
    let owner = |(level, link): (usize, &Link)| {
        let labels = if link.2 { json!({"kueue.x-k8s.io/queue-name": "team"}) } else { json!({}) };
        let above: Vec<_> =
            links.get(level + 1).map(|above| reference(*above, level + 1)).into_iter().collect();
        let metadata = json!({"uid": level.to_string(), "labels": labels, "ownerReferences": above});
        Owner::from(&serde_json::from_value::<ObjectMeta>(metadata).unwrap())
    };
    ancestry(Some(&reference(links[0], 0)), &links.iter().enumerate().map(owner).collect::<Vec<_>>(), &KINDS)
}

const JOB_SET: Link = ("jobset.x-k8s.io/v1alpha2", "JobSet", true);

#[test]
fn the_topmost_queued_ancestor_covers_it() {
    let wrapper = |queued| ("workload.codeflare.dev/v1beta2", "AppWrapper", queued);
    assert_eq!(search(&[JOB_SET, wrapper(true)]), Ancestry::ManagedBy("1".into()));
    assert_eq!(search(&[JOB_SET, wrapper(false)]), Ancestry::ManagedBy("0".into()));
    assert_eq!(search(&[("agents.x-k8s.io/v1alpha1", "Sandbox", true)]), Ancestry::ManagedBy("0".into()));
}

#[test]
fn the_search_stops_at_an_unknown_kind_or_a_look_alike() {
    assert_eq!(search(&[("batch/v1", "CronJob", true), JOB_SET]), Ancestry::TopLevel);
    assert_eq!(search(&[("example.com/v1", "JobSet", true)]), Ancestry::TopLevel);
    assert_eq!(ancestry(Some(&reference(JOB_SET, 7)), &[Owner::default()], &KINDS), Ancestry::TopLevel);
}

#[test]
fn it_asks_for_each_owner_and_gives_up_on_a_cycle() {
    assert!(
        matches!(ancestry(Some(&reference(JOB_SET, 0)), &[], &KINDS), Ancestry::Needs { name, .. } if name == "owner")
    );
    assert_eq!(search(&[JOB_SET; 10]), Ancestry::ManagedBy("9".into()));
    assert_eq!(search(&[JOB_SET; 12]), Ancestry::TooDeep);
}
