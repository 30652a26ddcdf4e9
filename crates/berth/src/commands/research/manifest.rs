//! From the flags of `berth run` to Jobs. Nothing here talks to a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use berth_api::annotations::{AFTER, AFTER_ANY, ARRAY, FLAVOR};
use berth_api::{Kind, Quantity, SmolStr, keys, names};
use berth_control::explain::{FlavorCapacity, QueueCapacity, is_gpu};
use berth_insight::did_you_mean;
use clap::Args;
use serde_json::{Value, json};

use crate::commands::api::items;
use crate::commands::completion::{self, names_of, of_queues};
use crate::commands::values;

const MAX_TASKS: usize = 10_000;
const PORT: u16 = 29500;
const USUAL_GPU: &str = "nvidia.com/gpu";

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub(super) struct Request {
    /// The name of the job
    #[arg(value_parser = name)]
    pub(super) name: String,
    /// The container image
    #[arg(long, required_unless_present = "template")]
    image: Option<String>,
    /// The LocalQueue [default: the only one, or the one named default]
    #[arg(short, long, value_name = "NAME", add = names_of(Kind::LocalQueue))]
    pub(super) queue: Option<String>,
    /// GPUs for each pod
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Cores for each pod [default: 1, if the queue has quota for them]
    #[arg(long, value_name = "N", value_parser = positive)]
    cpus: Option<Quantity>,
    /// Memory for each pod, such as 64Gi
    #[arg(long, value_name = "QUANTITY", value_parser = memory)]
    memory: Option<Quantity>,
    /// Run so many pods together, with the variables that torchrun reads
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: Option<u32>,
    /// The time limit, such as 2h or 1d
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    time: Option<Duration>,
    /// A WorkloadPriorityClass
    #[arg(long, value_name = "CLASS", add = of_queues(|it| it.priority_classes.clone()))]
    priority: Option<String>,
    /// Run only on this ResourceFlavor
    #[arg(long, value_name = "NAME", add = of_queues(|it| it.flavors.iter().map(|it| it.name.clone()).collect()))]
    flavor: Option<String>,
    /// Keep all pods within one domain of this topology level, such as rack
    #[arg(long, value_name = "LEVEL", add = of_queues(|it| it.flavors.iter().flat_map(|it| it.levels.clone()).collect()))]
    within: Option<String>,
    /// A variable for the container; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    env: Vec<(String, String)>,
    /// Mount a PersistentVolumeClaim, read-only with :ro at the end; repeatable
    #[arg(long, value_name = "CLAIM:PATH", value_parser = volume)]
    volume: Vec<(String, String, bool)>,
    /// A label for the job; repeatable
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = values::label)]
    label: Vec<(String, String)>,
    /// Run a sweep, such as 0-99, 1,5,9 or 0-99:3; with %10 at the end, ten at a time
    #[arg(long, value_name = "TASKS", value_parser = array)]
    array: Option<Array>,
    /// Start only after these jobs have succeeded; a sweep's name stands for all its tasks
    #[arg(long, value_name = "JOBS", value_delimiter = ',', add = completion::jobs())]
    pub(super) after: Vec<String>,
    /// Start only after these jobs have ended, in any way
    #[arg(long, value_name = "JOBS", value_delimiter = ',', add = completion::jobs())]
    pub(super) after_any: Vec<String>,
    /// Start from this PodTemplate of the namespace
    #[arg(long, value_name = "NAME", add = completion::names_in_namespace(super::submit::POD_TEMPLATE))]
    pub(super) template: Option<String>,
    /// The program and its arguments, which pass through no shell
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
struct Array {
    indexes: BTreeSet<u32>,
    limit: Option<u32>,
}

/// What the cluster has said about the request.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) namespace: String,
    pub(super) local_queue: String,
    /// It is `None` if the manager could not be asked.
    pub(super) capacity: Option<QueueCapacity>,
    pub(super) template: Value,
    pub(super) after: Vec<SmolStr>,
    pub(super) after_any: Vec<SmolStr>,
}

fn name(text: &str) -> anyhow::Result<String> {
    names::dns_label(text).map(|()| text.to_owned()).map_err(anyhow::Error::msg)
}

fn positive(text: &str) -> anyhow::Result<Quantity> {
    let amount: Quantity = text.parse().map_err(|_| anyhow!("expected an amount such as 4, 500m or 64Gi"))?;
    ensure!(amount.nanos() > 0, "it must be above zero");
    Ok(amount)
}

/// To Kubernetes, `64` is 64 bytes and `512m` is half of one.
fn memory(text: &str) -> anyhow::Result<Quantity> {
    let amount = positive(text)?;
    ensure!(
        amount.units_ceil() >= 1 << 20,
        "that is less than a megabyte; write a unit, as in 64Gi or 512Mi"
    );
    Ok(amount)
}

fn volume(text: &str) -> anyhow::Result<(String, String, bool)> {
    let (claim, path) =
        text.split_once(':').filter(|it| it.1.starts_with('/')).context("expected CLAIM:/PATH")?;
    names::dns_subdomain(claim).map_err(anyhow::Error::msg)?;
    Ok((claim.to_owned(), path.strip_suffix(":ro").unwrap_or(path).to_owned(), path.ends_with(":ro")))
}

fn array(text: &str) -> anyhow::Result<Array> {
    let number =
        |text: &str| text.trim().parse::<u32>().context("expected tasks such as 0-99, 1,5,9 or 0-99:3%10");
    let (ranges, limit) = text.split_once('%').map_or((text, None), |(ranges, limit)| (ranges, Some(limit)));
    let (mut indexes, limit) = (BTreeSet::new(), limit.map(number).transpose()?);
    for range in ranges.split(',') {
        let (range, step) = range.split_once(':').unwrap_or((range, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        ensure!(
            first <= last && step > 0 && limit != Some(0),
            "a range must rise, and a step or a limit must be above 0"
        );
        indexes.extend((first..=last).step_by(step.try_into()?).take(MAX_TASKS + 1));
        ensure!(indexes.len() <= MAX_TASKS, "a sweep may have at most {MAX_TASKS} tasks");
    }
    Ok(Array { indexes, limit })
}

/// The kubelet would replace `$(NAME)`, and turn `$$` into `$`.
fn literal(word: &str) -> String {
    let mut escaped = String::new();
    for (place, character) in word.char_indices() {
        escaped.extend((character == '$' && word[place + 1..].starts_with(['$', '('])).then_some('$'));
        escaped.push(character);
    }
    escaped
}

fn merge(object: &mut Value, fields: Value) {
    json_patch::merge(object, &fields);
}

/// Adds to a list, in place of any items of the same name.
fn append(list: &mut Value, new: Vec<Value>) {
    let kept = items(list)
        .iter()
        .filter(|old| old["name"].is_null() || new.iter().all(|it| it["name"] != old["name"]));
    *list = kept.cloned().chain(new.clone()).collect();
}

/// Removes the lists that nothing was added to.
fn tidy(object: &mut Value) {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| *it != json!([])));
}

impl Request {
    pub(super) fn is_sweep(&self) -> bool {
        self.array.is_some()
    }

    pub(super) fn jobs(&self, facts: &Facts) -> anyhow::Result<Vec<Value>> {
        let (mut template, flavors) = (facts.template.clone(), self.flavors(facts)?);
        merge(
            &mut template,
            json!({"metadata": {"creationTimestamp": null}, "spec": {"restartPolicy": "Never"}}),
        );
        self.place(&mut template, flavors.as_deref())?;
        self.fill_container(&mut template["spec"], facts, flavors.as_deref())?;
        let seconds = self.time.map(|it| it.as_nanos().div_ceil(1_000_000_000));
        ensure!(seconds != Some(0), "--time: it must be above zero");
        let list = |jobs: &[SmolStr]| Some(jobs.join(",")).filter(|it| !it.is_empty());
        let limit = self.array.as_ref().and_then(|it| it.limit);
        let labels: Value = self.label.iter().map(|(key, value)| (key.clone(), value.clone())).collect();
        // A pod that is lost with its node is replaced, and one whose program fails ends the job.
        let spared =
            json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
        let mut job = json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": facts.namespace, "labels": labels},
            "spec": {"suspend": true, "backoffLimit": 0, "podFailurePolicy": {"rules": [spared]}, "template": template},
        });
        let labels = json!({
            keys::QUEUE_LABEL: facts.local_queue, keys::PRIORITY_CLASS_LABEL: self.priority,
            keys::MAX_EXEC_TIME_LABEL: seconds.map(|it| it.to_string()), ARRAY: self.is_sweep().then_some(&self.name),
        });
        let annotations = json!({
            AFTER: list(&facts.after), AFTER_ANY: list(&facts.after_any), FLAVOR: self.flavor,
            ARRAY: limit.map(|limit| format!("{}%{limit}", self.name)),
        });
        merge(&mut job, json!({"metadata": {"labels": labels, "annotations": annotations}}));
        let indexes: Vec<_> =
            self.array.as_ref().map_or(vec![None], |it| it.indexes.iter().copied().map(Some).collect());
        indexes.into_iter().map(|index| self.task(job.clone(), index)).collect()
    }

    fn task(&self, mut job: Value, index: Option<u32>) -> anyhow::Result<Value> {
        let name = index.map_or_else(|| self.name.clone(), |index| format!("{}-{index}", self.name));
        let (last_host, mut env) = (format!("{name}-{}", self.nodes.unwrap_or(1) - 1), Vec::new());
        let checked =
            if self.nodes.is_some() { names::dns_1035_label(&last_host) } else { names::dns_label(&name) };
        checked.map_err(|cause| anyhow!("the name {name:?} cannot be used: {cause}"))?;
        job["metadata"]["name"] = json!(name);
        let plain = |name: &str, value: String| json!({"name": name, "value": value});
        env.extend(index.iter().flat_map(|it| {
            ["BERTH_ARRAY_INDEX", "SLURM_ARRAY_TASK_ID"].map(|name| plain(name, it.to_string()))
        }));
        if let Some(nodes) = self.nodes {
            let together = json!({"completionMode": "Indexed", "completions": nodes, "parallelism": nodes});
            merge(&mut job["spec"], together);
            job["spec"]["template"]["spec"]["subdomain"] = json!(name);
            let own = json!({"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}});
            let values = [
                ("MASTER_ADDR", format!("{name}-0.{name}")),
                ("MASTER_PORT", PORT.to_string()),
                ("NNODES", nodes.to_string()),
                ("NPROC_PER_NODE", self.gpus.unwrap_or(1).max(1).to_string()),
            ];
            for prefix in ["PET_", ""] {
                env.extend(values.iter().map(|(key, value)| plain(&format!("{prefix}{key}"), value.clone())));
                env.push(json!({"name": format!("{prefix}NODE_RANK"), "valueFrom": own}));
            }
        }
        let container = &mut job["spec"]["template"]["spec"]["containers"][0];
        append(&mut container["env"], env);
        let given: std::collections::BTreeMap<_, _> = self.env.iter().cloned().collect();
        append(
            &mut container["env"],
            given.iter().map(|(name, value)| plain(name, literal(value))).collect(),
        );
        tidy(container);
        Ok(job)
    }

    /// Returns the queue's flavors that the job may use, if they are known.
    fn flavors<'a>(&self, facts: &'a Facts) -> anyhow::Result<Option<Vec<&'a FlavorCapacity>>> {
        let Some(all) = facts.capacity.as_ref().map(|it| &it.flavors).filter(|it| !it.is_empty()) else {
            return Ok(None);
        };
        let Some(name) = &self.flavor else { return Ok(Some(all.iter().collect())) };
        let names: Vec<_> = all.iter().map(|it| it.name.to_string()).collect();
        let found = all.iter().find(|it| it.name == name).with_context(|| {
            format!(
                "--flavor: LocalQueue {} has no flavor {name:?}, only {}{}",
                facts.local_queue,
                names.join(", "),
                did_you_mean(name, &names)
            )
        })?;
        Ok(Some(vec![found]))
    }

    fn place(&self, template: &mut Value, flavors: Option<&[&FlavorCapacity]>) -> anyhow::Result<()> {
        // To choose a flavor is to accept its taints.
        for flavor in flavors.into_iter().flatten().filter(|_| self.flavor.is_some()) {
            merge(&mut template["spec"], json!({"nodeSelector": flavor.spec.node_labels}));
            let tolerations =
                flavor.spec.node_taints.iter().map(|it| json!({"key": it.key, "operator": "Exists"}));
            append(&mut template["spec"]["tolerations"], tolerations.collect());
        }
        let Some(wanted) = &self.within else { return Ok(()) };
        let levels: BTreeSet<_> =
            flavors.into_iter().flatten().flat_map(|it| &it.levels).map(SmolStr::as_str).collect();
        let short = if matches!(wanted.as_str(), "node" | "host") { "hostname" } else { wanted };
        let is_meant =
            |level: &&str| level.strip_suffix(short).is_some_and(|stem| stem.ends_with(['/', '-', '.']));
        let level = match Vec::from_iter(levels.iter().copied().filter(is_meant))[..] {
            _ if flavors.is_none() || levels.contains(wanted.as_str()) => wanted,
            [only] => only,
            _ if levels.is_empty() => {
                bail!("--within: no flavor that the job can use has a topology; leave the flag out")
            }
            _ => bail!(
                "--within: {wanted:?} is not one level; the levels are {}",
                Vec::from_iter(levels).join(", ")
            ),
        };
        merge(template, json!({"metadata": {"annotations": {keys::REQUIRED_TOPOLOGY: level}}}));
        Ok(())
    }

    fn fill_container(
        &self,
        pod: &mut Value,
        facts: &Facts,
        flavors: Option<&[&FlavorCapacity]>,
    ) -> anyhow::Result<()> {
        if items(&pod["containers"]).is_empty() {
            pod["containers"] = json!([{"name": "main"}]);
        }
        let volumes = self.volume.iter().enumerate().map(|(index, (claim, path, is_read_only))| {
            let name = format!("claim-{}", self.volume.iter().position(|it| it.0 == *claim).unwrap_or(index));
            let mount = json!({"name": name, "mountPath": path, "readOnly": is_read_only});
            ((name.clone(), json!({"name": name, "persistentVolumeClaim": {"claimName": claim}})), mount)
        });
        let (volumes, mounts): (std::collections::BTreeMap<_, _>, Vec<_>) = volumes.unzip();
        append(&mut pod["volumes"], volumes.into_values().collect());
        tidy(pod);
        let container = &mut pod["containers"][0];
        append(&mut container["volumeMounts"], mounts);
        self.image.iter().for_each(|image| container["image"] = json!(image));
        if !self.command.is_empty() {
            merge(
                container,
                json!({"command": self.command.iter().map(|it| literal(it)).collect::<Value>(), "args": null}),
            );
        }
        let mut covered = facts.capacity.iter().flat_map(|it| &it.flavors).flat_map(|it| &it.resources);
        let has_cores =
            ["requests", "limits"].iter().any(|part| !container["resources"][part]["cpu"].is_null());
        let usual =
            (!has_cores && (flavors.is_none() || covered.any(|it| it.name == "cpu"))).then(|| json!("1"));
        if let Some(cores) = self.cpus.map(|it| json!(it)).or(usual) {
            let limit = Some(&cores).filter(|_| !container["resources"]["limits"]["cpu"].is_null());
            merge(container, json!({"resources": {"requests": {"cpu": cores}, "limits": {"cpu": limit}}}));
        }
        let gpus = self
            .gpus
            .filter(|it| *it > 0)
            .map(|count| anyhow::Ok((gpu_resource(facts, flavors)?, json!(count.to_string()))));
        for (resource, amount) in
            self.memory.map(|it| ("memory".into(), json!(it))).into_iter().chain(gpus.transpose()?)
        {
            let amounts = json!({resource: amount});
            merge(container, json!({"resources": {"requests": amounts, "limits": amounts}}));
        }
        Ok(())
    }
}

fn gpu_resource(facts: &Facts, flavors: Option<&[&FlavorCapacity]>) -> anyhow::Result<SmolStr> {
    let Some(flavors) = flavors else { return Ok(USUAL_GPU.into()) };
    let of = |flavors: &[&FlavorCapacity]| -> BTreeSet<SmolStr> {
        flavors
            .iter()
            .flat_map(|it| &it.resources)
            .map(|it| it.name.clone())
            .filter(|it| is_gpu(it))
            .collect()
    };
    let all = Vec::from_iter(facts.capacity.iter().flat_map(|it| &it.flavors));
    match &Vec::from_iter(Some(of(flavors)).filter(|it| !it.is_empty()).unwrap_or_else(|| of(&all)))[..] {
        [only] => Ok(only.clone()),
        // The manager's answer then names the queues that have GPUs.
        [] => Ok(USUAL_GPU.into()),
        several => bail!(
            "--gpus: LocalQueue {} has {}; choose with --flavor",
            facts.local_queue,
            several.join(" and ")
        ),
    }
}

/// Returns the Service by which the pods of a job on several nodes find each other.
pub(super) fn service(job: &Value) -> Option<Value> {
    let (name, namespace) = (&job["metadata"]["name"], &job["metadata"]["namespace"]);
    let owner = job["metadata"]["uid"]
        .as_str()
        .map(|uid| json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid}]));
    let mut service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": namespace},
        "spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {"batch.kubernetes.io/job-name": name}},
    });
    merge(&mut service, json!({"metadata": {"ownerReferences": owner}}));
    (job["spec"]["completionMode"] == "Indexed").then_some(service)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_kubelet_would_change_is_escaped() {
        let words = ["$HOME", "$(HOME)", "$$", "$$(a)", "a$"];
        assert_eq!(words.map(literal), ["$HOME", "$$(HOME)", "$$$", "$$$$(a)", "a$"]);
    }

    #[test]
    fn a_sweep_is_written_as_in_slurm() {
        assert_eq!(array("0-6:3,4%2").unwrap(), Array { indexes: [0, 3, 4, 6].into(), limit: Some(2) });
        assert!(["5-1", "0-9%0", "0-9:0", "a", "", "0-4000000000"].iter().all(|text| array(text).is_err()));
    }
}
