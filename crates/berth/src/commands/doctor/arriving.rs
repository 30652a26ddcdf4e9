//! Whether Berth can take Kueue's place.

use berth_api::gates::{Gate, Gates};
use berth_api::manifests::{CONFIG_MAP, DEPLOYMENT};
use berth_api::{GROUP, KueueVersion};

use super::Finding;
use super::Level::{Blocker, Note, Ok as Fine};
use super::facts::ClusterFacts;
use crate::commands::api::text;

const OLDEST_KUBERNETES: u32 = 30;

pub(super) fn findings(facts: &ClusterFacts, missing_rights: anyhow::Result<Vec<String>>) -> Vec<Finding> {
    let mut all = vec![kubernetes(facts), manager(facts)];
    all.extend(stored_versions(facts));
    match facts.settings() {
        Err(error) => all.push(Blocker.about("settings", format!("Berth would not start: {error:#}"))),
        Ok(settings) => {
            let (version, installed) = (settings.version(), facts.installed);
            all.push(match version == installed {
                true => {
                    Fine.about("version", format!("Berth follows Kueue {version}, whose CRDs are installed"))
                }
                false => Note.about(
                    "version",
                    format!("checked as Kueue {version}, but the CRDs are those of {installed}"),
                ),
            });
            all.push(match facts.configuration {
                Some(_) => Fine.about("settings", "the flags and the Configuration are valid"),
                None => Note.about(
                    "settings",
                    format!("there is no ConfigMap {CONFIG_MAP}, so only the flags were checked"),
                ),
            });
            all.extend(default_class(facts, settings.gates));
            let changed: Vec<_> = settings.gates.changed().map(|(gate, on)| format!("{gate}={on}")).collect();
            all.push(Fine.about(
                "gates",
                if changed.is_empty() { "the defaults".to_owned() } else { changed.join(", ") },
            ));
        }
    }
    all.push(match missing_rights {
        Ok(missing) if missing.is_empty() => {
            Fine.about("rights", "the manager's ServiceAccount has what it needs")
        }
        Ok(missing) => Blocker
            .about("rights", format!("the manager's ServiceAccount may not {}", missing.join(", ")))
            .with_remedy("apply the roles that `berth manifests` prints"),
        Err(error) => Note.about("rights", format!("cannot be checked: {error}")),
    });
    all.extend(facts.annotations.iter().map(|(kind, key, annotation)| {
        Note.about(format!("{kind} {key}"), format!("Berth obeys its {annotation}, which Kueue ignores"))
    }));
    if facts.has_workers {
        all.push(Note.about("MultiKueue", "Berth refuses a worker's kubeconfig that has a proxy-url"));
    }
    all
}

/// Jobs that exist keep their priority, so a new one could preempt the same job that was submitted earlier.
fn default_class(facts: &ClusterFacts, gates: Gates) -> Option<Finding> {
    const GATE: Gate = Gate::WorkloadPriorityClassDefaulting;
    let is_new = gates.version() > facts.installed && gates.enabled(GATE);
    (facts.has_default_class && is_new).then(|| {
        Note.about(
            "WorkloadPriorityClass default",
            "new jobs will get it, and may then preempt older ones that have no class",
        )
        .with_remedy(format!("to keep things as they are, set the gate {GATE}=false"))
    })
}

/// Objects that are stored as v1beta1 can be read only through the conversion webhook, which 0.20 has no more.
fn stored_versions(facts: &ClusterFacts) -> Vec<Finding> {
    const SUBJECT: &str = "stored versions";
    let drops_v1beta1 = !facts.asked.unwrap_or(facts.installed).serves_v1beta1();
    match &facts.stored_as_v1beta1 {
        Err(cause) => vec![Note.about(SUBJECT, format!("cannot be checked: {cause}"))],
        Ok(kinds) if kinds.is_empty() => vec![Fine.about(SUBJECT, "nothing is stored as v1beta1")],
        Ok(kinds) => Vec::from_iter(kinds.iter().map(|kind| {
            let (level, name) = (if drops_v1beta1 { Blocker } else { Note }, format!("{}.{GROUP}", kind.plural()));
            level.about(SUBJECT, format!("{name} may be stored as v1beta1, which 0.20 cannot read")).with_remedy(format!(
                r#"under 0.19: kubectl get {name} -A -o json | kubectl replace -f - && kubectl patch crd {name} --subresource=status --type=merge -p '{{"status":{{"storedVersions":["v1beta2"]}}}}'"#
            ))
        })),
    }
}

fn kubernetes(facts: &ClusterFacts) -> Finding {
    let version = text(&facts.version["gitVersion"]);
    match text(&facts.version["minor"]).trim_end_matches('+').parse::<u32>() {
        Ok(OLDEST_KUBERNETES..) => Fine.about("Kubernetes", version),
        _ => Blocker.about("Kubernetes", format!("{version}; Berth needs 1.{OLDEST_KUBERNETES} or later")),
    }
}

fn manager(facts: &ClusterFacts) -> Finding {
    let Some(image) = facts.container()["image"].as_str() else {
        return Note
            .about("manager", format!("there is no Deployment {}/{DEPLOYMENT}", facts.namespace))
            .with_remedy("name its namespace with -n");
    };
    let file = image.split('@').next().and_then(|it| it.rsplit('/').next()).unwrap_or_default();
    match file.split_once(':').unwrap_or((file, "")) {
        ("berth", _) => Fine.about("manager", format!("{image} is Berth already")),
        (_, tag) if tag.parse::<KueueVersion>().is_ok() => Fine.about("manager", image),
        _ => Note
            .about(
                "manager",
                format!("{image} is not known to be Kueue v0.19 or v0.20, whose place Berth takes"),
            )
            .with_remedy("bring Kueue to one of those first"),
    }
}
