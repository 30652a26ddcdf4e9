//! Whether Berth can take Kueue's place.

use berth_api::manifests::{CONFIG_MAP, DEPLOYMENT};

use super::Finding;
use super::Level::{Blocker, Note, Ok as Fine};
use super::facts::ClusterFacts;
use crate::commands::api::text;

const OLDEST_KUBERNETES: u32 = 30;

pub(super) fn findings(facts: &ClusterFacts, missing_rights: anyhow::Result<Vec<String>>) -> Vec<Finding> {
    let mut all = vec![kubernetes(facts), manager(facts)];
    match facts.settings() {
        Err(error) => all.push(Blocker.about("settings", format!("Berth would not start: {error:#}"))),
        Ok(settings) => {
            all.push(match facts.configuration {
                Some(_) => Fine.about("settings", "the flags and the Configuration are valid"),
                None => Note.about(
                    "settings",
                    format!("there is no ConfigMap {CONFIG_MAP}, so only the flags were checked"),
                ),
            });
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
        (_, "v0.19.2") => Fine.about("manager", image),
        _ => Note
            .about("manager", format!("{image} is not known to be Kueue v0.19.2, whose place Berth takes"))
            .with_remedy("bring Kueue to v0.19.2 first"),
    }
}
