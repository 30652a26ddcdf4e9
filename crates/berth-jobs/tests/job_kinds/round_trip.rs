//! Starting and then stopping a job of any kind gives back the very same object.

use berth_api::v1beta2::PodSetUpdate;
use berth_jobs::{Fingerprint, Grant, PodSetInfo, RunState, StartError};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::{SAMPLES, apply, created, pod_sets, read, refusal, sample, with};

const SEEDS: u64 = 16;
const UNKNOWN: &str = "fieldFromTheFuture";

fn jobs() -> impl Iterator<Item = &'static Value> {
    SAMPLES.iter().filter(|object| object["kind"] != "TrainingRuntime")
}

/// Sets the field to `filled` or `empty`, or leaves it out.
fn vary(object: &mut Value, field: &str, filled: Value, empty: Value, random: &mut ChaCha8Rng) {
    match random.random_range(0..3) {
        0 => object[field] = filled,
        1 => object[field] = empty,
        _ => {}
    }
}

fn vary_metadata(metadata: &mut Value, random: &mut ChaCha8Rng) {
    vary(metadata, "labels", json!({"team": "a"}), json!({}), random);
    vary(metadata, "annotations", json!({"example.com/a~b": "c"}), json!({}), random);
}

fn vary_placement(spec: &mut Value, random: &mut ChaCha8Rng) {
    vary(spec, "nodeSelector", json!({"zone": "a"}), json!({}), random);
    vary(spec, "tolerations", json!([{"key": "own", "operator": "Exists"}]), json!([]), random);
}

/// Gives each pod template what a user might have put there.
fn vary_templates(value: &mut Value, random: &mut ChaCha8Rng) {
    if value["spec"]["containers"].is_array() || value["spec"]["domain"].is_object() {
        if random.random() {
            value["metadata"] = json!({});
            vary_metadata(&mut value["metadata"], random);
        }
        vary_placement(&mut value["spec"], random);
        vary(&mut value["spec"], "schedulingGates", json!([{"name": "example.com/own"}]), json!([]), random);
    } else if value["coreRequest"].is_string() {
        vary_metadata(value, random);
        vary_placement(value, random);
        let template = json!({"metadata": {"labels": {"inherited": "yes"}}, "spec": {"schedulingGates": [{"name": "example.com/own"}]}});
        let placing = json!({"spec": {"nodeSelector": {"rack": "b"}, "tolerations": [{"key": "inherited"}]}});
        let template = if random.random() { with(template, placing) } else { template };
        vary(value, "template", template, json!({"spec": {"containers": [{"name": "own"}]}}), random);
        // The Workload has a role's labels and its template's as one, so it cannot tell empty from absent.
        if value["labels"] == json!({}) && value["template"]["metadata"].is_object() {
            value.as_object_mut().unwrap().remove("labels");
        }
        for (field, empty) in [("nodeSelector", json!({})), ("tolerations", json!([]))] {
            if value[field] == empty && !value["template"]["spec"][field].is_null() {
                value.as_object_mut().unwrap().remove(field);
            }
        }
    } else {
        children(value).for_each(|(_, child)| vary_templates(child, random));
    }
}

fn children(value: &mut Value) -> Box<dyn Iterator<Item = (&str, &mut Value)> + '_> {
    match value {
        Value::Object(fields) => Box::new(fields.iter_mut().map(|(key, child)| (key.as_str(), child))),
        Value::Array(items) => Box::new(items.iter_mut().map(|item| ("", item))),
        _ => Box::new(std::iter::empty()),
    }
}

fn add_unknown_fields(value: &mut Value, field: &str, random: &mut ChaCha8Rng) {
    children(value).for_each(|(key, child)| add_unknown_fields(child, key, random));
    let has_free_keys = ["labels", "annotations", "nodeSelector", "requests"].contains(&field)
        || field.ends_with("ReplicaSpecs");
    if value.is_object() && !has_free_keys && random.random_ratio(1, 3) {
        value[UNKNOWN] = json!({"list": [1, {"deep": null}], "empty": {}});
    }
}

/// Drops unknown fields, as the Workload's schema does.
fn prune(value: &mut Value) {
    value.as_object_mut().map(|fields| fields.remove(UNKNOWN));
    children(value).for_each(|(_, child)| prune(child));
}

fn grant(count: i32, random: &mut ChaCha8Rng) -> Grant {
    let mut update = json!({"name": "", "labels": {"kueue.x-k8s.io/podset": "granted"}});
    vary(&mut update, "annotations", json!({"kueue.x-k8s.io/workload": "w"}), json!({}), random);
    vary(&mut update, "nodeSelector", json!({"flavor": "spot", "zone": "a"}), json!({}), random);
    let tolerations = json!([{"key": "spot", "operator": "Exists"}, {"key": "own", "operator": "Exists"}]);
    vary(&mut update, "tolerations", tolerations, json!([]), random);
    let scheduling_gates =
        random.random::<bool>().then(|| "kueue.x-k8s.io/topology".into()).into_iter().collect();
    Grant { count, updates: vec![serde_json::from_value(update).unwrap()], scheduling_gates }
}

/// Each step must pass Berth's own webhook.
fn step(job: &mut Value, edit: &berth_jobs::Edit) {
    let old = job.clone();
    apply(job, edit);
    assert_eq!(refusal(job, Some(&old)), "");
    assert_eq!(read(job).state, edit.leaves);
}

pub(crate) fn start(job: &mut Value, grants: &[Grant]) {
    for _ in 0..2 {
        if read(job).state != RunState::Running {
            let edit = read(job).start(grants).unwrap();
            step(job, &edit);
        }
    }
    assert_eq!(read(job).state, RunState::Running);
}

#[test]
fn start_then_stop_restores_a_job_of_any_kind() {
    for (original, seed) in jobs().flat_map(|job| (0..SEEDS).map(move |seed| (job, seed))) {
        let (mut job, random) = (original.clone(), &mut ChaCha8Rng::seed_from_u64(seed));
        let case = format!("{} with seed {seed}", job["kind"]);
        vary_templates(&mut job["spec"], random);
        if job["kind"] == "SparkApplication" && random.random() {
            let shared = json!({"nodeSelector": {"disk": "ssd"}, "driver": {"nodeSelector": null}, "executor": {"nodeSelector": null}});
            job = with(job, json!({"spec": shared}));
        }
        add_unknown_fields(&mut job, "", random);
        // The API server drops an empty map of annotations, and does so after a stop too.
        let submitted = created(with(job, json!({"metadata": {"annotations": {"note": "kept"}}})));
        let mut stored = pod_sets(&submitted);
        stored.iter_mut().for_each(|pod_set| prune(&mut pod_set.template));

        let mut job = submitted.clone();
        start(&mut job, &stored.iter().map(|it| grant(it.count, random)).collect::<Vec<_>>());
        let text = job.to_string();
        assert_eq!(text.matches(r#""kueue.x-k8s.io/podset":"granted""#).count(), stored.len(), "{case}");
        assert_eq!(text.matches(UNKNOWN).count(), submitted.to_string().matches(UNKNOWN).count(), "{case}");
        let shape = |it: &Fingerprint| (it.count, it.containers);
        let wanted = stored.iter().map(|it| shape(&Fingerprint::new(it.count, None, &it.template)));
        assert!(read(&job).pod_sets.iter().map(shape).eq(wanted), "{case} no longer matches its Workload");

        let pod_set_info: Vec<_> = stored.iter().map(|it| PodSetInfo::new(it.count, &it.template)).collect();
        // A Job and a TrainJob do not allow it in one, and the described kinds do not say that they do.
        let is_stepwise =
            ["Job", "TrainJob", "Sandbox", "VirtualMachine"].iter().any(|it| job["kind"] == *it);
        for _ in 0..=u8::from(is_stepwise) {
            let edit = read(&job).stop(Some(&pod_set_info)).unwrap();
            step(&mut job, &edit);
        }
        assert_eq!(read(&job).stop(Some(&pod_set_info)), None, "{case}");
        assert_eq!(json_patch::diff(&submitted, &job).to_string(), "[]", "{case}");
    }
}

#[test]
fn an_admission_that_contradicts_a_template_starts_no_kind() {
    let selecting = |zone: &str| {
        let update =
            PodSetUpdate { node_selector: [("zone".into(), zone.into())].into(), ..PodSetUpdate::default() };
        Grant { updates: vec![update], ..Grant::default() }
    };
    let pinned = |kind| {
        sample(kind).to_string().replace(r#""containers":"#, r#""nodeSelector":{"zone":"a"},"containers":"#)
    };
    for job in ["Job", "JobSet", "RayJob", "AppWrapper", "Sandbox"]
        .map(|kind| created(pinned(kind).parse().unwrap()))
    {
        let job = read(&job);
        assert!(job.start(&vec![selecting("a"); job.pod_sets.len()]).is_ok());
        assert!(matches!(
            job.start(&vec![selecting("b"); job.pod_sets.len()]),
            Err(StartError::Conflict { .. })
        ));
        assert!(matches!(job.start(&[]), Err(StartError::PodSetCount { .. })));
    }
}

/// Stored objects may have met no schema and no webhook.
#[test]
fn a_wrong_type_at_any_place_panics_nowhere() {
    fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields
                .iter()
                .for_each(|(key, child)| pointers(child, format!("{here}/{}", key.replace('/', "~1")), all)),
            Value::Array(items) => (0..)
                .zip(items)
                .for_each(|(index, item): (usize, _)| pointers(item, format!("{here}/{index}"), all)),
            _ => {}
        }
        all.push(here);
    }
    let (settings, mut unreadable) = (crate::KINDS.settings(), 0);
    for original in jobs() {
        let (kind, mut all) = (crate::kind_of(original), Vec::new());
        let pair = json!([created(original.clone()), sample("TrainingRuntime")]);
        pointers(&pair[0]["spec"], "/0/spec".to_owned(), &mut all);
        if original["kind"] == "TrainJob" {
            pointers(&pair[1], "/1".to_owned(), &mut all);
        }
        for (pointer, odd) in all.iter().flat_map(|it| {
            [json!(null), json!("text"), json!([7]), json!(-1), json!(i64::MAX)].map(|odd| (it, odd))
        }) {
            let mut pair = pair.clone();
            *pair.pointer_mut(pointer).unwrap() = odd;
            let (job, runtime) = (&pair[0], Some(&pair[1]).filter(|_| original["kind"] == "TrainJob"));
            berth_jobs::validate(kind, job, Some(original), runtime, false, settings);
            let _ = berth_jobs::apply_defaults(kind, &mut job.clone(), Default::default(), &crate::KINDS);
            let _ = berth_jobs::draft_workload(kind, job, runtime, settings);
            let Ok(read) = berth_jobs::Job::read(kind, job, runtime, &settings.gates) else { continue };
            let started = read.start(&vec![grant(1, &mut ChaCha8Rng::seed_from_u64(3)); read.pod_sets.len()]);
            assert!(read.fault.is_none() || started.is_err(), "{pointer}");
            read.stop(Some(&vec![PodSetInfo::new(1, &Value::Null); read.pod_sets.len()]));
            unreadable += usize::from(read.fault.is_some());
        }
    }
    assert!(unreadable > 500, "{unreadable}");
}
