//! `berth kinds check`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use berth_api::resource::Resource;
use berth_api::v1beta2::PodSet;
use berth_api::{config, documents, manifests, names};
use berth_insight::TrialRun;
use berth_jobs::{DESCRIPTION_LABEL, JobKind};
use clap::Args;
use serde_json::{Value, json};

use crate::commands::{files, print, printable};

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// The description, or - for standard input
    #[arg(short, long = "filename", value_name = "DESCRIPTION")]
    file: PathBuf,
    /// A file with jobs of that kind, to try the description on
    #[arg(long, value_name = "OBJECT")]
    sample: Option<PathBuf>,
    /// The namespace that the manager runs in
    #[arg(short, long, default_value = config::DEFAULT_NAMESPACE)]
    namespace: String,
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let namespace = &arguments.namespace;
    names::dns_label(namespace).map_err(|cause| anyhow!("--namespace {namespace:?}: {cause}"))?;
    let mut kinds = Vec::new();
    files::read(&arguments.file, &mut |name, content| {
        kinds.push(Arc::new(JobKind::describe(content).context(name.to_owned())?));
        Ok(())
    })?;
    let [kind] = &kinds[..] else { bail!("{} holds more than one description", arguments.file.display()) };
    let mut report =
        format!("The description of {} ({}) is valid.\n", kind.resource.kind, kind.resource.api_version);
    if let Some(path) = &arguments.sample {
        for (origin, sample) in samples(path, &kind.resource)? {
            let trial = berth_insight::trial_run(kind, &sample)
                .map_err(|cause| anyhow!("{origin} cannot be queued: {cause}"))?;
            describe_trial(&mut report, &sample, &trial)?;
        }
    }
    installation(&mut report, &kind.resource, namespace)?;
    Ok(print(&report.lines().map(|line| printable(line) + "\n").collect::<String>())?)
}

fn samples(path: &Path, resource: &Resource) -> anyhow::Result<Vec<(String, Value)>> {
    let mut samples = Vec::new();
    files::read(path, &mut |name, content| {
        let objects = documents::read(content).context(name.to_owned())?.into_iter();
        let of_kind = objects.filter(|(_, it)| {
            it["apiVersion"] == resource.api_version.as_str() && it["kind"] == resource.kind.as_str()
        });
        samples.extend(of_kind.map(|(number, object)| (format!("{name}: document {number}"), object)));
        Ok(())
    })?;
    if samples.is_empty() {
        bail!("{} holds no {} of {}", path.display(), resource.kind, resource.api_version);
    }
    Ok(samples)
}

fn describe_trial(report: &mut String, sample: &Value, trial: &TrialRun) -> std::fmt::Result {
    let name = sample["metadata"]["name"].as_str().or(sample["metadata"]["generateName"].as_str());
    writeln!(report, "\nPod sets of {}:", name.unwrap_or("the sample").escape_debug())?;
    for pod_set in &trial.pod_sets {
        writeln!(report, "  {} x{}: {}", pod_set.name.escape_debug(), pod_set.count, resources(pod_set))?;
    }
    let progress = &trial.progress;
    let finished =
        progress.outcome.as_ref().map_or("no", |it| if it.succeeded { "succeeded" } else { "failed" });
    let [active, ready] = [progress.active, progress.pods_ready].map(|flag| if flag { "yes" } else { "no" });
    writeln!(report, "By its status:\n  active: {active}, ready: {ready}, finished: {finished}")?;
    let stages = [
        ("When it is created", std::slice::from_ref(&trial.on_creation)),
        ("To start it on a flavor with the node label example.com/flavor=spot", &trial.start),
        ("To stop it", &trial.stop),
    ];
    for (title, patches) in stages {
        writeln!(report, "{title}:")?;
        patches.iter().try_for_each(|patch| writeln!(report, "  {patch}"))?;
    }
    Ok(())
}

fn resources(pod_set: &PodSet) -> Value {
    let containers = ["initContainers", "containers"]
        .iter()
        .filter_map(|list| pod_set.template["spec"][list].as_array())
        .flatten();
    containers.map(|it| (it["name"].as_str().unwrap_or_default(), it["resources"].clone())).collect()
}

/// Every name in it has been checked to be a DNS name, so a shell takes it as it is.
fn installation(report: &mut String, resource: &Resource, namespace: &str) -> anyhow::Result<()> {
    let name = format!("{}.{}", resource.plural.as_deref().unwrap_or_default(), resource.group());
    let rights = documents::to_yaml(&manifests::rights_for_described(resource, namespace))?;
    writeln!(
        report,
        "\n# Let the manager follow and patch this kind.\nkubectl apply -f - <<'EOF'\n{}\nEOF",
        rights.trim_end()
    )?;
    writeln!(report, "\n# Put the description in force.")?;
    writeln!(
        report,
        "kubectl -n {namespace} create configmap {name} --from-file=kind.yaml=\"$DESCRIPTION\""
    )?;
    writeln!(report, "kubectl -n {namespace} label configmap {name} {DESCRIPTION_LABEL}=true")?;
    writeln!(report, "\n# Send new jobs through the webhooks, so that none runs before it is admitted.")?;
    for (kind, name, webhook) in manifests::webhooks_for_described(resource, namespace) {
        writeln!(
            report,
            "kubectl patch {} {name} -p '{}'",
            kind.to_lowercase(),
            json!({"webhooks": [webhook]})
        )?;
    }
    Ok(())
}
