//! `berth manifests`.

use anyhow::anyhow;
use berth_api::{config, documents, manifests, names};
use clap::Args;

#[derive(Debug, Args)]
pub(crate) struct Arguments {
    /// Print only the CRDs
    #[arg(long)]
    crds: bool,
    /// The namespace that the manager runs in
    #[arg(short, long, default_value = config::DEFAULT_NAMESPACE)]
    namespace: String,
}

pub(crate) fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let namespace = &arguments.namespace;
    names::dns_label(namespace).map_err(|cause| anyhow!("--namespace {namespace:?}: {cause}"))?;
    let objects = if arguments.crds { manifests::crds(namespace) } else { manifests::install(namespace) };
    Ok(super::print(&documents::to_yaml(&objects)?)?)
}
