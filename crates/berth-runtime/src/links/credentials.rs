//! A worker's kubeconfig, from wherever its MultiKueueCluster says, and again whenever that changes.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::config::Settings;
use berth_api::gates::Gate;
use berth_api::resource::{Key, Resource};
use berth_api::v1beta2::{ClusterSource, LocationType};
use berth_control::LinkFault;
use serde_json::Value;
use tokio::sync::watch;

use super::kubeconfig::{self, BAD, BAD_PROFILE, fault};
use crate::client::Client;
use crate::single::{Absence, follow_object};

const SECRET: Resource = Resource::of("v1", "Secret", "secrets");
const PROFILE: Resource = Resource::of("multicluster.x-k8s.io/v1alpha1", "ClusterProfile", "clusterprofiles");
const ALLOWED_FOLDER: &str = "/etc/multikueue/kubeconfigs";
const POLL: Duration = Duration::from_secs(2);

pub(super) type Credentials = Result<Value, LinkFault>;

/// Publishes each change of the kubeconfig. It returns only if no change is possible.
pub(super) async fn follow(
    source: ClusterSource,
    client: Client,
    settings: Arc<Settings>,
    latest: &watch::Sender<Option<Credentials>>,
) {
    let publish = |credentials: Credentials| {
        latest.send_if_modified(|old| old.replace(credentials.clone()) != Some(credentials));
    };
    let own = |name: &str| Key::new(&settings.namespace, name);
    match (source.cluster_profile_ref, source.kube_config) {
        (Some(_), _) if !settings.gates.enabled(Gate::MultiKueueClusterProfile) => {
            publish(Err(fault(
                "MultiKueueClusterProfileFeatureDisabled",
                "MultiKueueClusterProfile feature gate is disabled",
            )));
        }
        (Some(profile), _) => {
            let kind = format!("{}.{}", PROFILE.kind, PROFILE.group());
            let missing = |absence| fault(BAD_PROFILE, describe(absence, &kind, &profile.name));
            let read = |it: Value| kubeconfig::from_profile(&it, &settings.multi_kueue.cluster_profile);
            follow_object(client, PROFILE, &own(&profile.name), |it| {
                publish(it.map_err(missing).and_then(read))
            })
            .await;
        }
        (None, Some(place)) if place.location_type == LocationType::Secret => {
            let name = &place.location;
            follow_object(client, SECRET, &own(name), |secret| publish(from_secret(name, secret))).await;
        }
        (None, Some(place)) => loop {
            let path = PathBuf::from(place.location.as_str());
            let folder = settings
                .gates
                .enabled(Gate::MultiKueueKubeConfigPathValidation)
                .then_some(Path::new(ALLOWED_FOLDER));
            let read = tokio::task::spawn_blocking(move || read_file(&path, folder))
                .await
                .unwrap_or_else(|error| Err(error.into()));
            let text = read.map_err(|error| fault(BAD, cannot_open(&place.location, &error)));
            publish(text.and_then(|text| kubeconfig::validate(&text)));
            tokio::time::sleep(POLL).await;
        },
        (None, None) => publish(Err(fault(BAD, "spec.clusterSource names no kubeconfig"))),
    }
}

fn describe(absence: Absence, kind: &str, name: &str) -> String {
    match absence {
        Absence::NotFound => format!("{kind} {name:?} not found"),
        Absence::Forbidden => format!("the manager may not list and watch {kind} {name:?}"),
    }
}

fn cannot_open(path: &str, error: &std::io::Error) -> String {
    match error.kind() {
        std::io::ErrorKind::NotFound => format!("open {path}: no such file or directory"),
        _ => format!("open {path}: {error}"),
    }
}

fn from_secret(name: &str, secret: Result<Value, Absence>) -> Credentials {
    let secret = secret.map_err(|absence| fault(BAD, describe(absence, &SECRET.kind, name)))?;
    let text = secret["data"]["kubeconfig"].as_str().and_then(|text| STANDARD.decode(text).ok());
    kubeconfig::validate(
        &text.ok_or_else(|| fault(BAD, format!("Secret {name:?} has no key \"kubeconfig\"")))?,
    )
}

fn read_file(path: &Path, folder: Option<&Path>) -> std::io::Result<Vec<u8>> {
    let real = path.canonicalize();
    if let Some(folder) = folder {
        if path.is_relative() {
            return Err(std::io::Error::other("the path must be absolute"));
        }
        let is_inside =
            real.as_ref().ok().zip(folder.canonicalize().ok()).is_some_and(|(real, it)| real.starts_with(it));
        if !is_inside {
            let cause = format!("the kubeconfig path is not under the allowed prefix {}", folder.display());
            return Err(std::io::Error::other(cause));
        }
    }
    // Opening a pipe would wait for ever.
    let real = Some(real?)
        .filter(|real| real.is_file())
        .ok_or_else(|| std::io::Error::other("it is not a regular file"))?;
    let mut text = Vec::new();
    std::fs::File::open(real)?.take(kubeconfig::MAX_BYTES as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_link_nor_dots_lead_out_of_the_allowed_folder() -> std::io::Result<()> {
        let root = tempfile::tempdir()?;
        let (allowed, outside) = (root.path().join("allowed"), root.path().join("allowed-not"));
        std::fs::create_dir(&allowed)?;
        std::fs::write(&outside, "outside")?;
        std::fs::write(allowed.join("inside"), "inside")?;
        std::os::unix::fs::symlink(&outside, allowed.join("link"))?;
        assert_eq!(read_file(&allowed.join("inside"), Some(&allowed))?, b"inside");
        for path in [allowed.join("link"), allowed.join("../allowed-not"), outside] {
            assert!(read_file(&path, Some(&allowed)).is_err() && read_file(&path, None).is_ok());
        }
        let relative = read_file(Path::new("inside"), Some(&allowed));
        assert!(relative.is_err_and(|error| error.to_string() == "the path must be absolute"));
        Ok(())
    }
}
