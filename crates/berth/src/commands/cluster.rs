//! Reads a live cluster, for the commands that ask about one.

use berth_api::config::DEFAULT_NAMESPACE;
use berth_api::resource::Key;
use berth_api::v1alpha1::AlphaKind;
use berth_control::Source;
use berth_insight::Objects;
use berth_runtime::{Client, SnapshotError, Watch};
use serde_json::{Value, json};

use super::{manager_pod, warn};

pub(super) const NOT_INSTALLED: &str =
    "the cluster does not serve kueue.x-k8s.io/v1beta2; is Berth or Kueue installed?";

/// Reads the manager's Configuration, and the descriptions of job kinds.
pub(super) async fn read_setup(client: &Client, objects: &mut Objects) -> anyhow::Result<()> {
    read_configuration(client, objects).await;
    read_source(client, Source::KindDescription, objects).await.map(drop)
}

/// Reads the version of the install, and its Configuration unless `objects` has one.
pub(super) async fn read_configuration(client: &Client, objects: &mut Objects) {
    // A cluster that cannot be asked fails the next read too, with a better message.
    if let Ok(Some(version)) = berth_runtime::installed_version(client).await
        && let Err(error) = objects.set_found_version(version)
    {
        warn(&format!("the Configuration is not valid under Kueue {version}: {error}"));
    }
    let named = objects.settings().map(|it| it.namespace.to_string()).filter(|it| it != DEFAULT_NAMESPACE);
    let namespace = match named {
        Some(namespace) => namespace,
        None => super::manager_namespace::find(client).await,
    };
    let place = Key::new(&namespace, berth_api::manifests::CONFIG_MAP);
    if objects.settings().is_none()
        && let Ok(Some(config_map)) = client.find(&Source::KindDescription.resource(), &place).await
    {
        objects.add_stored(config_map);
        read_gates_flag(client, &namespace, objects).await;
    }
    objects.set_manager_namespace(&namespace);
    if objects.settings().is_none() {
        warn(&format!(
            "cannot read a Configuration from ConfigMap {place}, so the defaults apply, with every kind enabled; name one with --config, or its namespace with BERTH_MANAGER_NAMESPACE"
        ));
    }
}

/// The gates may stand in the manager's arguments instead of its Configuration.
async fn read_gates_flag(client: &Client, namespace: &str, objects: &mut Objects) {
    let place = Key::new(namespace, berth_api::manifests::DEPLOYMENT);
    if let Ok(Some(deployment)) = client.find(&manager_pod::DEPLOYMENTS, &place).await
        && let Ok(arguments) = manager_pod::arguments(&deployment["spec"]["template"]["spec"])
        && let Some(flag) = arguments.feature_gates.filter(|it| !it.is_empty())
        && let Err(error) = objects.set_gates_flag(&flag)
    {
        warn(&format!("the --feature-gates of Deployment {place} are left out: {error}"));
    }
}

/// Reads everything that the manager watches.
pub(super) async fn read_all(client: &Client, objects: &mut Objects) -> anyhow::Result<()> {
    read_only(client, objects, |_| true).await
}

/// Reads the queues and what has run in them. The ledgers come last, so a run that ends meanwhile is in one or the other.
pub(super) async fn read_usage(client: &Client, objects: &mut Objects) -> anyhow::Result<()> {
    let is_needed = |source| {
        matches!(
            source,
            Source::Flavor
                | Source::Cohort
                | Source::ClusterQueue
                | Source::LocalQueue
                | Source::Workload
                | Source::UsageLedger
        )
    };
    read_only(client, objects, is_needed).await
}

/// Like [`read_all`], for the sources that are `wanted`.
pub(super) async fn read_only(
    client: &Client,
    objects: &mut Objects,
    wanted: fn(Source) -> bool,
) -> anyhow::Result<()> {
    read_setup(client, objects).await?;
    let sources: Vec<_> = Source::all(&objects.kinds()).into_iter().filter(|it| wanted(*it)).collect();
    let mut places = false;
    for &source in sources.iter().filter(|it| **it != Source::KindDescription) {
        places |= read_source(client, source, objects).await? > 0 && source == Source::Topology;
    }
    for source in Source::FOR_TOPOLOGY.into_iter().filter(|it| places && !sources.contains(it)) {
        read_source(client, source, objects).await?;
    }
    if sources.contains(&Source::Alpha(AlphaKind::CapacityProvider)) {
        read_nodes(client, objects).await;
    }
    if places && objects.defragments() {
        read_source(client, Source::DisruptionBudget, objects).await?;
    }
    Ok(())
}

/// Reads the nodes to compare them with quota. A failure is not an error.
pub(super) async fn read_nodes(client: &Client, objects: &mut Objects) {
    if !objects.has_kind("Node")
        && let Err(error) = read_source(client, Source::Node, objects).await
    {
        warn(&format!("the nodes are left out: {error}"));
    }
}

/// Returns how many objects the source has.
pub(super) async fn read_source(
    client: &Client,
    source: Source,
    objects: &mut Objects,
) -> anyhow::Result<usize> {
    let (resource, (namespace, labels)) = (source.resource(), source.scope(&objects.settings_or_default()));
    let listed = read_into(client, &Watch { namespace, labels, ..Watch::all(resource) }, objects).await;
    match listed
        .as_ref()
        .err()
        .and_then(anyhow::Error::downcast_ref::<SnapshotError>)
        .filter(|_| source.is_optional())
    {
        Some(error) if error.is_absent() => Ok(0),
        Some(error) if error.is_forbidden() => {
            warn(&error.to_string());
            Ok(0)
        }
        _ => listed,
    }
}

/// Lists none of its objects, and fails as a list of them all would.
pub(super) async fn check_right(client: &Client, source: Source) -> anyhow::Result<()> {
    let nothing = Watch { labels: "berth/unused".into(), ..Watch::all(source.resource()) };
    read_into(client, &nothing, &mut Objects::default()).await.map(drop)
}

/// Checks the right to list the required sources, and those that a Topology adds.
pub(super) async fn check_rights(client: &Client, mut sources: Vec<Source>) -> anyhow::Result<()> {
    sources.retain(|source| !source.is_optional());
    if read_source(client, Source::Topology, &mut Objects::default()).await? > 0 {
        sources.extend(Source::FOR_TOPOLOGY);
    }
    for source in sources {
        check_right(client, source).await?;
    }
    Ok(())
}

/// Returns how many objects there are.
pub(super) async fn read_into(
    client: &Client,
    watch: &Watch,
    objects: &mut Objects,
) -> anyhow::Result<usize> {
    let (resource, mut count) = (&watch.resource, 0);
    let listed = berth_runtime::list_all(client, watch, |json| {
        // The items of a list may leave these out.
        if let Ok(Value::Object(mut object)) = serde_json::from_slice(&json) {
            object.extend([
                ("apiVersion".to_owned(), json!(resource.api_version)),
                ("kind".to_owned(), json!(resource.kind)),
            ]);
            objects.add_stored(object.into());
            count += 1;
        }
    });
    match listed.await {
        Err(error) if error.is_absent() && resource.api_version == berth_api::v1beta2::API_VERSION => {
            anyhow::bail!(NOT_INSTALLED)
        }
        listed => Ok(listed.map(|()| count)?),
    }
}
