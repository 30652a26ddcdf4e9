//! `batch/v1` Jobs.

use serde_json::Value;

use super::pod::{default_spec, validate_template, without};
use super::{Behavior, CONTROLLED};
use crate::error::{Fault, Problems};
use crate::json::Json;
use crate::selector::selects;

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// Each with the field of the Job's metadata that it repeats.
const GENERATED_LABELS: [(&str, &str); 4] = [
    ("job-name", "name"),
    ("batch.kubernetes.io/job-name", "name"),
    ("controller-uid", "uid"),
    (UID_LABEL, "uid"),
];
const TEMPLATE_LABELS: [&str; 4] = ["spec", "template", "metadata", "labels"];

pub(super) const JOB: Behavior = Behavior {
    orphans_by_default: true,
    defaults,
    prepare: generate_selector,
    validate,
    validate_status,
    selectable: &["status.successful=status.succeeded"],
    columns: &[
        ("Status", |job| {
            let reached =
                ["Complete", "Failed", "Suspended"].into_iter().find(|kind| job.has_condition(kind));
            reached.unwrap_or(if job.is_deleting() { "Terminating" } else { "Running" }).into()
        }),
        ("Completions", |job| {
            format!(
                "{}/{}",
                job["status"]["succeeded"].int(),
                job["spec"]["completions"].as_i64().unwrap_or(1)
            )
        }),
    ],
    ..CONTROLLED
};

pub(crate) fn has_finished(job: &Value) -> bool {
    job.has_condition("Complete") || job.has_condition("Failed")
}

fn defaults(job: &mut Value) {
    job.set_default(&["metadata", "labels"], job.at(&TEMPLATE_LABELS).clone());
    let spec = job.slot(&["spec"]);
    if spec["parallelism"].is_null() {
        spec.set_default(&["completions"], 1);
        spec.set(&["parallelism"], 1);
    }
    spec.set_default(&["backoffLimit"], if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.set_default(&["completionMode"], "NonIndexed");
    spec.set_default(&["suspend"], false);
    spec.set_default(&["manualSelector"], false);
    let replaced_when = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    spec.set_default(&["podReplacementPolicy"], replaced_when);
    default_spec(spec.slot(&["template", "spec"]));
}

fn generate_selector(job: &mut Value) {
    if job["spec"]["manualSelector"] == true {
        return;
    }
    // Labels that were defaulted from the template follow it.
    if job.meta("labels") == job.at(&TEMPLATE_LABELS) {
        job.unset(&["metadata", "labels"]);
    }
    for (key, source) in GENERATED_LABELS {
        let value = job.meta(source).clone();
        job.slot(&TEMPLATE_LABELS).set_default(&[key], value);
    }
    job.set_default(&["spec", "selector", "matchLabels", UID_LABEL], job.meta("uid").clone());
}

fn validate(job: &Value, old: Option<&Value>, problems: &mut Problems) {
    let spec = &job["spec"];
    problems.not_negative(
        job,
        "spec",
        &["parallelism", "completions", "backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"],
    );
    problems.one_of("spec.completionMode", &spec["completionMode"], &["NonIndexed", "Indexed"]);
    if spec["completionMode"] == "Indexed" && spec["completions"].is_null() {
        problems.add(Fault::Required, "spec.completions", "when completion mode is Indexed");
    }
    validate_template(&spec["template"], "spec.template", problems);
    if spec["template"]["spec"]["restartPolicy"] == "Always" {
        problems.add(
            Fault::Required,
            "spec.template.spec.restartPolicy",
            r#"valid values: "OnFailure", "Never""#,
        );
    }
    problems.require("spec.selector", &spec["selector"]);
    let labels = job.at(&TEMPLATE_LABELS);
    if !selects(&spec["selector"], labels) {
        problems.invalid(
            "spec.template.metadata.labels",
            labels,
            "`selector` does not match template `labels`",
        );
    }
    for (key, source) in GENERATED_LABELS.into_iter().filter(|_| spec["manualSelector"] != true) {
        if labels[key] != *job.meta(source) {
            let field = format_args!("spec.template.metadata.labels[{key}]");
            problems.invalid(field, &labels[key], format_args!("must be '{}'", job.meta(source).text()));
        }
    }
    if let Some(old) = old {
        validate_change(job, old, problems);
    }
}

fn validate_change(job: &Value, old: &Value, problems: &mut Problems) {
    for field in [
        "selector",
        "completionMode",
        "podFailurePolicy",
        "backoffLimitPerIndex",
        "managedBy",
        "successPolicy",
    ] {
        problems.immutable(job, old, &["spec", field]);
    }
    let (spec, was) = (&job["spec"], &old["spec"]);
    if spec["completionMode"] != "Indexed" || spec["completions"] != spec["parallelism"] {
        problems.immutable(job, old, &["spec", "completions"]);
    }
    let may_be_steered = was["suspend"] == true && old["status"]["startTime"].is_null();
    let fixed = |spec: &Value| {
        let mut template = spec["template"].clone();
        template.set(
            &["spec"],
            without(&template["spec"], &["nodeSelector", "tolerations", "schedulingGates"], true),
        );
        template.unset(&["metadata", "labels"]);
        template.unset(&["metadata", "annotations"]);
        template
    };
    if spec["template"] != was["template"] && (!may_be_steered || fixed(spec) != fixed(was)) {
        problems.immutable(job, old, &["spec", "template"]);
    }
}

fn validate_status(job: &Value, old: &Value, problems: &mut Problems) {
    let (status, was) = (&job["status"], &old["status"]);
    problems.not_negative(job, "status", &["active", "succeeded", "failed", "ready", "terminating"]);
    let changed = |fields: &[&str]| fields.iter().any(|field| status[*field] != was[*field]);
    let became = |kind| job.has_condition(kind) && !old.has_condition(kind);
    let just_finished = has_finished(job) && !has_finished(old);
    let mut refuse = |broken: bool, field: &str, why: &str| {
        if broken {
            problems.invalid(format_args!("status.{field}"), &status[field], why);
        }
    };
    for counter in ["failed", "succeeded"]
        .into_iter()
        .filter(|c| *c == "failed" || job["spec"]["completionMode"] != "Indexed")
    {
        refuse(status[counter].int() < was[counter].int(), counter, "cannot decrease the counter");
    }
    for kind in ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"] {
        refuse(
            old.has_condition(kind) && !job.has_condition(kind),
            "conditions",
            "cannot disable a terminal condition",
        );
    }
    for (kind, first) in [("Complete", "SuccessCriteriaMet"), ("Failed", "FailureTarget")] {
        let why = format!("cannot set {kind}=True condition without the {first}=true condition");
        refuse(became(kind) && !job.has_condition(first), "conditions", &why);
    }
    let complete = job.has_condition("Complete");
    refuse(
        complete && job.has_condition("Failed"),
        "conditions",
        "cannot set Complete=True and Failed=true conditions",
    );
    let completion_changed = became("Complete") || changed(&["completionTime"]);
    refuse(
        completion_changed && complete == status["completionTime"].is_null(),
        "completionTime",
        "is set for Complete jobs, and only for them",
    );
    refuse(
        !was["completionTime"].is_null() && changed(&["completionTime"]),
        "completionTime",
        "field is immutable",
    );
    let is_resumed = |condition: &Value| condition["type"] == "Suspended" && condition["status"] == "False";
    let resuming = old.has_condition("Suspended") && status["conditions"].items().iter().any(is_resumed);
    let running = job["spec"]["suspend"] != true && !resuming;
    refuse(
        running && !was["startTime"].is_null() && changed(&["startTime"]),
        "startTime",
        "startTime cannot be removed for unsuspended job",
    );
    refuse(
        just_finished && status["startTime"].is_null(),
        "startTime",
        "startTime is required for finished job",
    );
    let active = status["active"].int();
    refuse(
        has_finished(job) && active > 0 && (just_finished || changed(&["active"])),
        "active",
        "active>0 is invalid for finished job",
    );
    refuse(
        changed(&["ready", "active"]) && status["ready"].int() > active,
        "ready",
        "cannot set more ready pods than active",
    );
}
