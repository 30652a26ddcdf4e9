//! Reads the facts that `berth doctor` checks.

use anyhow::Context;
use berth_api::config::Settings;
use berth_api::manifests::{CONFIG_FILE, CONFIG_MAP, DEPLOYMENT, OUTAGE_POLICY, SERVICE_ACCOUNT};
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_api::{GROUP, Kind, KueueVersion, annotations, documents};
use berth_control::{LEDGER_LABEL, Source};
use berth_jobs::{DESCRIPTION_LABEL, Kinds};
use serde_json::Value;

use crate::commands::api::{items, text, unless_absent};
use crate::commands::connection::Cluster;
use crate::commands::kueue_version::VARIABLE;
use crate::commands::manager_pod;
use crate::commands::rights::Right;

const POLICY_BINDING: Resource = Resource::of(
    "admissionregistration.k8s.io/v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
);
const DEFINITION: Resource =
    Resource::of("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");

pub(super) struct ClusterFacts {
    /// The release whose CRDs are installed.
    pub(super) installed: KueueVersion,
    /// The release that the user asks about.
    pub(super) asked: Option<KueueVersion>,
    /// The kinds that may have objects stored as v1beta1, or why that is not known.
    pub(super) stored_as_v1beta1: Result<Vec<Kind>, String>,
    pub(super) namespace: String,
    /// The API server's version.
    pub(super) version: Value,
    /// The manager's pod spec; null if there is no Deployment.
    pub(super) pod: Value,
    /// The text of the Configuration.
    pub(super) configuration: Option<String>,
    /// The kind and name of an object, with the key of one of Berth's settings on it.
    pub(super) annotations: Vec<(Kind, Key, String)>,
    /// The names of the ConfigMaps that describe job kinds.
    pub(super) descriptions: Vec<String>,
    pub(super) ledgers: Vec<String>,
    pub(super) has_workers: bool,
    /// A WorkloadPriorityClass is named `default`.
    pub(super) has_default_class: bool,
    pub(super) has_outage_policy: bool,
}

impl ClusterFacts {
    pub(super) async fn take(
        cluster: &Cluster,
        namespace: &str,
        asked: Option<KueueVersion>,
    ) -> anyhow::Result<Self> {
        let mut found = Vec::new();
        for kind in [Kind::Cohort, Kind::ClusterQueue, Kind::LocalQueue] {
            for object in cluster.all(kind, "").items().await? {
                let metadata: ObjectMeta = documents::decode(&object["metadata"]).unwrap_or_default();
                let key = Key::new(&metadata.namespace, &metadata.name);
                let keys = annotations::in_use(kind.as_str(), &metadata.annotations);
                found.extend(keys.map(|it| (kind, key.clone(), it.to_string())));
            }
        }
        let deployments = cluster.collection(&manager_pod::DEPLOYMENTS, namespace);
        let config_maps = cluster.collection(&Source::KindDescription.resource(), namespace);
        let bindings = cluster.collection(&POLICY_BINDING, "");
        let deployment = unless_absent(deployments.child(DEPLOYMENT).get().await)?.unwrap_or_default();
        let config_map = unless_absent(config_maps.child(CONFIG_MAP).get().await)?.unwrap_or_default();
        Ok(Self {
            installed: berth_runtime::installed_version(&cluster.client)
                .await?
                .context(crate::commands::cluster::NOT_INSTALLED)?,
            asked,
            stored_as_v1beta1: stored_as_v1beta1(cluster).await.map_err(|failure| failure.to_string()),
            namespace: namespace.to_owned(),
            version: cluster.at("/version").get().await?,
            pod: deployment["spec"]["template"]["spec"].clone(),
            configuration: config_map["data"][CONFIG_FILE].as_str().map(str::to_owned),
            annotations: found,
            descriptions: config_maps.with("labelSelector", DESCRIPTION_LABEL).names().await?,
            ledgers: config_maps.with("labelSelector", LEDGER_LABEL).names().await?,
            has_outage_policy: unless_absent(bindings.child(OUTAGE_POLICY).get().await)?.is_some(),
            has_default_class: cluster
                .all(Kind::WorkloadPriorityClass, "")
                .names()
                .await?
                .iter()
                .any(|it| it == "default"),
            has_workers: !cluster.all(Kind::MultiKueueCluster, "").names().await?.is_empty(),
        })
    }

    pub(super) fn container(&self) -> &Value {
        manager_pod::container(&self.pod)
    }

    pub(super) fn flags(&self) -> impl Iterator<Item = &str> {
        manager_pod::flags(&self.pod)
    }

    /// Returns the settings that the manager would resolve in that Deployment.
    pub(super) fn settings(&self) -> anyhow::Result<Settings> {
        let manager = manager_pod::arguments(&self.pod)?;
        let variable = items(&self.container()["env"]).iter().find(|it| it["name"] == VARIABLE);
        let given = manager.version.or_variable(variable.map_or("", |it| text(&it["value"])))?;
        let version = self.asked.or(given).unwrap_or(self.installed);
        manager.settings(version, self.configuration.as_deref(), Some(self.namespace.clone()))
    }

    /// Returns the required rights that the manager lacks.
    pub(super) async fn missing_rights(&self, cluster: &Cluster) -> anyhow::Result<Vec<String>> {
        let settings = self.settings().unwrap_or_default();
        let mut rights = vec![
            Right::new("create", GROUP, "workloads"),
            Right::new("patch", GROUP, "workloads"),
            Right::new("patch", GROUP, "workloads/status"),
            Right::new("delete", GROUP, "workloads"),
            Right::new("patch", GROUP, "clusterqueues/status"),
            Right::new("patch", GROUP, "localqueues/status"),
            Right::new("create", "events.k8s.io", "events"),
            Right::new("update", "coordination.k8s.io", "leases")
                .within(&settings.leader_election.resource_namespace),
        ];
        let issues_certificate = settings.internal_cert_management.enable;
        rights.extend(
            issues_certificate.then(|| Right::new("update", "", "secrets").within(&settings.namespace)),
        );
        rights.extend(settings.extras.populator.as_ref().map(|_| Right::new("create", GROUP, "localqueues")));
        for source in Source::all(&Kinds::new(settings.clone().into())) {
            let (resource, (namespace, _)) = (source.resource(), source.scope(&settings));
            let patch = matches!(source, Source::Job(_) | Source::Pod).then_some("patch");
            let right =
                |verb| Right::new(verb, resource.group(), resource.plural.as_deref().unwrap_or_default());
            rights.extend(
                ["list", "watch"].into_iter().chain(patch).map(|verb| right(verb).within(&namespace)),
            );
        }
        let account =
            (self.namespace.as_str(), self.pod["serviceAccountName"].as_str().unwrap_or(SERVICE_ACCOUNT));
        let mut missing = Vec::new();
        for right in rights {
            if !right.is_held(cluster, Some(account)).await? {
                missing.push(right.to_string());
            }
        }
        missing.dedup();
        Ok(missing)
    }
}

async fn stored_as_v1beta1(cluster: &Cluster) -> Result<Vec<Kind>, berth_control::Failure> {
    let mut kinds = Vec::new();
    for &kind in Kind::ALL {
        let name = Key::cluster(&format!("{}.{GROUP}", kind.plural()));
        let definition = cluster.client.find(&DEFINITION, &name).await?.unwrap_or_default();
        kinds.extend(
            items(&definition["status"]["storedVersions"]).iter().any(|it| it == "v1beta1").then_some(kind),
        );
    }
    Ok(kinds)
}
