//! `berth manifests`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use berth_api::frameworks::Framework;
use berth_api::manifests::{self, Addon, Install};
use berth_api::{KueueVersion, config, documents, names};
use clap::Args;
use serde_json::Value;

use super::files;
use super::kueue_version::VersionFlag;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Print only the CRDs
    #[arg(long)]
    crds: bool,
    /// Write the Helm chart into this folder instead
    #[arg(long, value_name = "DIR", exclusive = true)]
    chart: Option<PathBuf>,
    /// The namespace that the manager runs in
    #[arg(short, long, default_value = config::DEFAULT_NAMESPACE)]
    namespace: String,
    /// The manager's image
    #[arg(long, default_value = manifests::DEFAULT_IMAGE)]
    image: String,
    /// How many managers run; one of them leads
    #[arg(long, default_value_t = 1)]
    replicas: u16,
    /// The job kinds to enable, by their names in the Configuration [default: all that need no gate]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', group = "enabled")]
    kinds: Vec<String>,
    /// Enable every built-in job kind
    #[arg(long, group = "enabled")]
    all_kinds: bool,
    /// The manager's Configuration, which also says what kinds are enabled
    #[arg(long, value_name = "FILE", group = "enabled")]
    config: Option<PathBuf>,
    /// Have cert-manager issue the certificates
    #[arg(long)]
    cert_manager: bool,
    /// Serve the dashboard, behind a Service
    #[arg(long)]
    dashboard: bool,
    /// Give each namespace that a ClusterQueue selects a LocalQueue named default
    #[arg(long)]
    populator: bool,
    /// Record every job: in SQLite on a volume, or with a URL in PostgreSQL
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "")]
    history: Option<String>,
    /// The Secret whose key `password` has the password of that URL
    #[arg(long, value_name = "NAME", requires = "history")]
    history_secret: Option<String>,
    /// Add a ServiceMonitor, alert rules and a Grafana dashboard
    #[arg(long)]
    prometheus: bool,
    #[command(flatten)]
    version: VersionFlag,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    if let Some(folder) = &arguments.chart {
        return write_chart(folder)
            .with_context(|| format!("cannot write the chart into {}", folder.display()));
    }
    let namespace = &arguments.namespace;
    names::dns_label(namespace).map_err(|cause| anyhow!("--namespace {namespace:?}: {cause}"))?;
    let addons = [
        (arguments.cert_manager, Addon::CertManager),
        (arguments.dashboard, Addon::Dashboard),
        (arguments.populator, Addon::Populator),
        (arguments.prometheus, Addon::Prometheus),
    ];
    let install = Install {
        version: arguments.version.given()?.unwrap_or(KueueVersion::LATEST),
        namespace: namespace.clone(),
        image: arguments.image.clone(),
        replicas: arguments.replicas,
        configuration: configuration(arguments)?,
        history: arguments.history.as_deref().map(|url| history(url, arguments)).transpose()?,
        addons: addons.into_iter().filter_map(|(wanted, addon)| wanted.then_some(addon)).collect(),
    };
    let objects = match arguments.crds {
        true => manifests::crds(namespace, install.version),
        false => install.objects().context("invalid Configuration")?,
    };
    Ok(super::print(&documents::to_yaml(&objects)?)?)
}

fn history(url: &str, arguments: &Arguments) -> anyhow::Result<manifests::History> {
    if url.is_empty() {
        anyhow::ensure!(arguments.replicas <= 1, "--history: several replicas need PostgreSQL; give its URL");
        return Ok(manifests::History::Volume);
    }
    let location = super::history::location("--history", url)?;
    anyhow::ensure!(
        !location.is_sqlite(),
        "--history: for SQLite give no URL, and the install gets a volume"
    );
    anyhow::ensure!(
        !location.has_password(),
        "--history: put the password in a Secret, and name that with --history-secret"
    );
    Ok(manifests::History::Postgres { url: url.to_owned(), secret: arguments.history_secret.clone() })
}

fn configuration(arguments: &Arguments) -> anyhow::Result<Value> {
    if let Some(path) = &arguments.config {
        return files::read_one(path, |content| match &mut documents::read(content)?[..] {
            [(_, only)] => Ok(only.take()),
            all => Err(config::ConfigError::NotOneObject(all.len()).into()),
        });
    }
    let frameworks = match (arguments.all_kinds, &arguments.kinds[..]) {
        (true, _) => Framework::ALL.iter().map(|it| it.name).collect(),
        (false, []) => manifests::default_frameworks(),
        (false, names) => names.iter().map(String::as_str).collect(),
    };
    Ok(manifests::configuration_for(&frameworks))
}

fn write_chart(folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder.join("templates"))?;
    manifests::chart().into_iter().try_for_each(|(path, content)| std::fs::write(folder.join(path), content))
}
