//! What would be lost or would break under Kueue.

use berth_api::Kind;
use berth_api::keys::BEST_FIT_DISPATCHER;
use berth_api::manifests::{CONFIG_MAP, DEPLOYMENT, OUTAGE_POLICY};
use berth_api::resource::Key;

use super::Finding;
use super::Level::{Blocker, Note, Ok as Fine};
use super::facts::ClusterFacts;

pub(super) fn findings(facts: &ClusterFacts) -> Vec<Finding> {
    let namespace = &facts.namespace;
    let names = facts
        .flags()
        .filter(|it| it.starts_with('-'))
        .filter_map(|it| it.trim_start_matches('-').split('=').next());
    let is_kueues = |name: &str| {
        matches!(name, "config" | "feature-gates" | "kubeconfig")
            || name.starts_with("zap-")
            || name.parse::<i64>().is_ok()
    };
    let mut all: Vec<_> = (names.filter(|name| !is_kueues(name)))
        .map(|name| {
            Blocker
                .about(format!("flag --{name}"), "Kueue does not know it, and exits")
                .with_remedy(format!("remove it from Deployment {namespace}/{DEPLOYMENT}"))
        })
        .collect();
    match facts.settings() {
        Ok(settings) if settings.multi_kueue.dispatcher_name == BEST_FIT_DISPATCHER => all.push(
            Blocker
                .about(
                    BEST_FIT_DISPATCHER,
                    "Kueue waits for an outside dispatcher of that name, and sends no job",
                )
                .with_remedy(format!(
                    "remove multiKueue.dispatcherName from ConfigMap {namespace}/{CONFIG_MAP}"
                )),
        ),
        Ok(_) => {}
        Err(error) => all.push(Note.about("settings", format!("cannot be checked: {error:#}"))),
    }
    all.extend(facts.has_outage_policy.then(|| {
        Blocker
            .about(
                format!("policy {OUTAGE_POLICY}"),
                "beside a LocalQueue named default, it refuses what Kueue leaves unqueued",
            )
            .with_remedy(format!("kubectl delete validatingadmissionpolicybinding {OUTAGE_POLICY}"))
    }));
    all.extend(facts.descriptions.iter().map(|name| {
        Blocker
            .about(format!("described kind {name}"), "Kueue neither starts nor stops its jobs, and its webhooks would refuse them all")
            .with_remedy(format!(
                "let its jobs end, remove its two webhook entries, then: kubectl -n {namespace} delete configmap {name}"
            ))
    }));
    all.extend(facts.annotations.iter().map(|(kind, key, annotation)| annotated(*kind, key, annotation)));
    if !facts.ledgers.is_empty() {
        all.push(
            Note.about("usage ledger", "Kueue leaves it as it is, and records nothing")
                .with_remedy("save it with `berth usage -o csv`, or keep it for a return"),
        );
    }
    if all.is_empty() {
        all.push(Fine.about("features", "nothing is in use that Kueue lacks"));
    }
    all
}

fn annotated(kind: Kind, key: &Key, annotation: &str) -> Finding {
    let effect = match annotation.trim_start_matches("berth/") {
        "backfill" => "only the queueing strategy orders jobs",
        "aging" => "waiting jobs gain no priority",
        "default-time-limit" => "jobs with no limit of their own run on",
        "min-runtime" | "reclaim-min-runtime" => "jobs can be preempted at once",
        "preemption-notice" => "jobs get no notice",
        "reservations" => "the reserved quota is open to all",
        "accounting" | "time-zone" => "usage is not recorded",
        "max-time-limit" => "jobs may ask for any time, and those with no limit run on",
        "priority-classes" => "jobs may name any priority class",
        "fair-share-by" => "users do not take turns",
        "fair-share-half-life" => "past borrowing is forgotten",
        "victim-choice" | "checkpoint-interval" | "restart-time" => "the newest jobs are preempted first",
        "defragment" | "movable" => "no job is moved",
        "on-timeout" => "a Job that runs out of time stays suspended",
        _ => "only quota limits what runs",
    };
    let scope = if key.namespace().is_empty() { String::new() } else { format!("-n {} ", key.namespace()) };
    let resource = kind.as_str().to_lowercase();
    Note.about(format!("{kind} {key}"), format!("Kueue ignores {annotation}: {effect}"))
        .with_remedy(format!("kubectl {scope}annotate {resource} {} {annotation}-", key.name()))
}
