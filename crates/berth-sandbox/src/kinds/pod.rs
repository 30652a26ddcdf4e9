//! Pods, and the pod specs inside other kinds.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Behavior, CONTROLLED, PLAIN, pod_admission};
use crate::error::{Fault, Problems};
use crate::json::Json;
use crate::names::{NameRule, check_labels};
use crate::quantity::Quantity;
use crate::selector::labels_include;

pub(super) const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

pub(super) const POD: Behavior = Behavior {
    kept_by_status: &[&["spec"], &["metadata", "deletionTimestamp"], &["metadata", "ownerReferences"]],
    delete_returns_object: true,
    defaults: |pod| {
        let spec = pod.slot(&["spec"]);
        default_spec(spec);
        spec.set_default(&["enableServiceLinks"], true);
        for_each_container(spec, |container| {
            for (resource, amount) in container["resources"]["limits"].clone().entries() {
                container.set_default(&["resources", "requests", resource], amount.clone());
            }
        });
    },
    admit: pod_admission::admit,
    prepare: |pod| {
        pod.set(&["status"], json!({"phase": "Pending", "qosClass": quality_of_service(&pod["spec"])}));
        if is_gated(pod) {
            let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
                "message": "Scheduling is blocked due to non-empty scheduling gates",
                "lastProbeTime": null, "lastTransitionTime": pod.meta("creationTimestamp")});
            pod.append(&["status", "conditions"], gated);
        }
    },
    validate: |pod, old, problems| {
        validate_spec(&pod["spec"], "spec", problems);
        if is_gated(pod) && !pod["spec"]["nodeName"].is_null() {
            problems.add(
                Fault::Forbidden,
                "spec.nodeName",
                "cannot be set until all schedulingGates have been cleared",
            );
        }
        if let Some(old) = old.filter(|old| old["spec"] != pod["spec"]) {
            validate_change(pod, old, problems);
        }
    },
    selectable: &[
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "spec.serviceAccountName",
        "status.phase",
    ],
    columns: &[
        ("Ready", |pod| {
            let containers = pod["spec"]["containers"].items().len();
            format!("{}/{containers}", if pod.has_condition("Ready") { containers } else { 0 })
        }),
        ("Status", |pod| {
            match pod["status"]["phase"].text() {
                "Succeeded" => "Completed",
                _ if pod.is_deleting() => "Terminating",
                _ if is_gated(pod) => "SchedulingGated",
                phase => phase,
            }
            .into()
        }),
        ("Node", |pod| pod["spec"]["nodeName"].as_str().unwrap_or("<none>").into()),
    ],
    ..CONTROLLED
};

pub(super) const POD_TEMPLATE: Behavior = Behavior {
    has_generation: true,
    delete_returns_object: true,
    defaults: |template| default_spec(template.slot(&["template", "spec"])),
    validate: |template, _, problems| validate_template(&template["template"], "template", problems),
    ..PLAIN
};

/// Deployments and StatefulSets, which are stored but start no pods.
pub(super) const POD_SET: Behavior = Behavior {
    defaults: |set| {
        set.set_default(&["spec", "replicas"], 1);
        default_spec(set.slot(&["spec", "template", "spec"]));
    },
    validate: |set, _, problems| validate_template(&set["spec"]["template"], "spec.template", problems),
    ..CONTROLLED
};

pub(crate) fn is_gated(pod: &Value) -> bool {
    !pod["spec"]["schedulingGates"].items().is_empty()
}

pub(crate) fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

/// Only a pod that may be running on a node is given time to stop.
pub(crate) fn grace_seconds(pod: &Value, asked: Option<i64>) -> i64 {
    if pod["spec"]["nodeName"].is_null() || has_ended(pod) {
        return 0;
    }
    let seconds = asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int());
    if seconds < 0 { 1 } else { seconds }
}

pub(super) fn for_each_container(spec: &mut Value, mut edit: impl FnMut(&mut Value)) {
    for list in CONTAINER_LISTS {
        spec.items_mut(list).iter_mut().for_each(&mut edit);
    }
}

pub(super) fn default_spec(spec: &mut Value) {
    spec.set_default(&["dnsPolicy"], "ClusterFirst");
    spec.set_default(&["restartPolicy"], "Always");
    spec.set_default(&["schedulerName"], "default-scheduler");
    spec.set_default(&["securityContext"], json!({}));
    spec.set_default(&["terminationGracePeriodSeconds"], 30);
    spec.set_default(&["serviceAccountName"], spec["serviceAccount"].clone());
    spec.set(&["serviceAccount"], spec["serviceAccountName"].clone());
    for_each_container(spec, default_container);
    for volume in spec.items_mut("volumes") {
        for source in ["configMap", "secret", "downwardAPI", "projected"] {
            volume.get_mut(source).into_iter().for_each(|source| source.set_default(&["defaultMode"], 0o644));
        }
    }
}

fn default_container(container: &mut Value) {
    let image = container["image"].text();
    let name = image.rsplit('/').next().unwrap_or_default();
    let floats = !image.is_empty()
        && !name.contains('@')
        && name.split_once(':').is_none_or(|(_, tag)| tag == "latest");
    container.set_default(&["imagePullPolicy"], if floats { "Always" } else { "IfNotPresent" });
    container.set_default(&["terminationMessagePath"], "/dev/termination-log");
    container.set_default(&["terminationMessagePolicy"], "File");
    for field in
        container.items_mut("env").iter_mut().filter_map(|env| env.at_mut(&["valueFrom", "fieldRef"]))
    {
        field.set_default(&["apiVersion"], "v1");
    }
    for name in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let Some(probe) = container.get_mut(name) else { continue };
        for (field, value) in
            [("timeoutSeconds", 1), ("periodSeconds", 10), ("successThreshold", 1), ("failureThreshold", 3)]
        {
            probe.set_default(&[field], value);
        }
        if let Some(request) = probe.get_mut("httpGet") {
            request.set_default(&["path"], "/");
            request.set_default(&["scheme"], "HTTP");
        }
    }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec[*list].items());
    let amounts: Vec<_> = containers
        .flat_map(|c| {
            ["cpu", "memory"].map(|name| {
                ["requests", "limits"].map(|side| Quantity::nanos_of(&c["resources"][side][name]))
            })
        })
        .collect();
    if amounts.iter().all(|amount| *amount == [0, 0]) {
        "BestEffort"
    } else if amounts.iter().all(|[request, limit]| request == limit && *limit > 0) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

pub(super) fn validate_template(template: &Value, field: &str, problems: &mut Problems) {
    check_labels(format_args!("{field}.labels"), template.meta("labels"), problems);
    validate_spec(&template["spec"], &format!("{field}.spec"), problems);
}

fn validate_spec(spec: &Value, field: &str, problems: &mut Problems) {
    problems.require(format_args!("{field}.containers"), &spec["containers"]);
    problems.one_of(
        format_args!("{field}.restartPolicy"),
        &spec["restartPolicy"],
        &["Always", "OnFailure", "Never"],
    );
    check_labels(format_args!("{field}.nodeSelector"), &spec["nodeSelector"], problems);
    let mut names = BTreeSet::new();
    for list in CONTAINER_LISTS {
        for (index, container) in spec[list].items().iter().enumerate() {
            let field = format!("{field}.{list}[{index}]");
            NameRule::Label.check(format_args!("{field}.name"), &container["name"], problems);
            if !names.insert(container["name"].text()) {
                problems.add(Fault::Duplicate, format_args!("{field}.name"), &container["name"]);
            }
            problems.require(format_args!("{field}.image"), &container["image"]);
            validate_resources(&container["resources"], &field, problems);
        }
    }
}

fn validate_resources(resources: &Value, container: &str, problems: &mut Problems) {
    for side in ["limits", "requests"] {
        for (name, amount) in resources[side].entries().filter(|(_, amount)| Quantity::nanos_of(amount) < 0) {
            let field = format_args!("{container}.resources.{side}[{name}]");
            problems.invalid(field, amount, "must be greater than or equal to 0");
        }
    }
    for (name, request) in resources["requests"].entries() {
        let limit = &resources["limits"][name];
        let is_extended = name.contains('/') && !name.contains("kubernetes.io/");
        let order = Quantity::nanos_of(request).cmp(&Quantity::nanos_of(limit));
        if limit.is_null() && is_extended {
            let why = "Limit must be set for non overcommitable resources";
            problems.add(Fault::Required, format_args!("{container}.resources.limits"), why);
        } else if !limit.is_null() && (order.is_gt() || (is_extended && order.is_lt())) {
            let relation = if is_extended { "equal" } else { "less than or equal" };
            let why = format_args!("must be {relation} to {name} limit of {}", limit.text());
            problems.invalid(format_args!("{container}.resources.requests"), request, why);
        }
    }
}

fn validate_change(pod: &Value, old: &Value, problems: &mut Problems) {
    let (spec, was) = (&pod["spec"], &old["spec"]);
    if spec["schedulingGates"].items().iter().any(|gate| !was["schedulingGates"].items().contains(gate)) {
        problems.add(
            Fault::Forbidden,
            "spec.schedulingGates",
            "only deletion is allowed, but found new scheduling gate",
        );
    }
    let is_kept = |old: &Value| {
        let same = |new: &Value| crate::json::equal_except(new, old, &["tolerationSeconds"]);
        spec["tolerations"].items().iter().any(same)
    };
    if !was["tolerations"].items().iter().all(is_kept) {
        problems.add(
            Fault::Forbidden,
            "spec.tolerations",
            "existing toleration can not be modified except its tolerationSeconds",
        );
    }
    let mut changeable =
        vec!["schedulingGates", "tolerations", "activeDeadlineSeconds", "terminationGracePeriodSeconds"];
    if is_gated(old) {
        changeable.push("nodeSelector");
        if !labels_include(&spec["nodeSelector"], &was["nodeSelector"]) {
            let why = "only additions to spec.nodeSelector are allowed (no mutations or deletions)";
            problems.invalid("spec.nodeSelector", &spec["nodeSelector"], why);
        }
    }
    let fixed = |spec: &Value| {
        let mut spec = without(spec, &changeable, is_gated(old));
        for_each_container(&mut spec, |container| drop(container.unset(&["image"])));
        spec
    };
    if fixed(spec) != fixed(was) {
        let why = "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,\
            `spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),\
            `spec.terminationGracePeriodSeconds`";
        problems.add(Fault::Forbidden, "spec", why);
    }
}

/// The pod with the resources that `wanted` gives its containers. A resize changes nothing else.
pub(crate) fn resized(pod: &Value, wanted: &Value) -> Value {
    let mut pod = pod.clone();
    for list in CONTAINER_LISTS {
        let containers = pod.slot(&["spec"]).items_mut(list).iter_mut().zip(wanted["spec"][list].items());
        containers.for_each(|(container, wanted)| container.copy_from(wanted, &["resources"]));
    }
    pod
}

pub(crate) fn validate_resize(pod: &Value, old: &Value, problems: &mut Problems) {
    validate_spec(&pod["spec"], "spec", problems);
    if quality_of_service(&pod["spec"]) != quality_of_service(&old["spec"]) {
        problems.add(Fault::Forbidden, "spec", "Pod QOS Class may not change as a result of resizing");
    }
    let fixed = |pod: &Value| {
        let mut spec = pod["spec"].clone();
        for_each_container(&mut spec, |container| {
            for (side, resource) in
                ["requests", "limits"].into_iter().flat_map(|it| [(it, "cpu"), (it, "memory")])
            {
                container.set(&["resources", side, resource], "0");
            }
        });
        spec
    };
    if fixed(pod) != fixed(old) {
        problems.add(Fault::Forbidden, "spec", "only cpu and memory resources are mutable");
    }
}

/// A pod spec without the fields that may change, to compare what may not.
pub(super) fn without(spec: &Value, fields: &[&str], node_affinity: bool) -> Value {
    let mut spec = spec.clone();
    for field in fields {
        spec.unset(&[field]);
    }
    if node_affinity {
        spec.unset(&["affinity", "nodeAffinity"]);
        spec.set_default(&["affinity"], json!({}));
    }
    spec
}
