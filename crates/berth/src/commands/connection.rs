//! kubectl's connection flags, for every command that talks to a cluster.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use berth_runtime::{Access, Client, ConnectError};
use clap::{Args, FromArgMatches};

use super::completion::{kubeconfig_entries, namespaces};
use super::values::{duration, pair};

/// The flags that make no sense for a command that is given files instead.
pub(crate) const NAMING_A_CLUSTER: [&str; 4] = ["kubeconfig", "context", "cluster", "server"];

/// Flatten it into a command's arguments, last.
#[derive(Debug, Args)]
#[command(about = None, long_about = None, next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, add = namespaces())]
    namespace: Vec<String>,
    /// Credentials [default: KUBECONFIG, ~/.kube/config, or the pod's]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME", add = kubeconfig_entries("contexts"))]
    context: Option<String>,
    /// The kubeconfig's cluster
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true, add = kubeconfig_entries("clusters"))]
    cluster: Option<String>,
    /// The kubeconfig's user
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true, add = kubeconfig_entries("users"))]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, global = true, value_name = "URL", hide_short_help = true)]
    server: Option<String>,
    /// The name to expect in the server's certificate
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// The certificates to trust
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// Trust any server
    #[arg(long, global = true, hide_short_help = true, conflicts_with = "certificate_authority")]
    #[arg(value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    insecure_skip_tls_verify: Option<bool>,
    /// A client certificate
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(long, global = true, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// A bearer token
    #[arg(long, global = true, hide_short_help = true, allow_hyphen_values = true)]
    token: Option<String>,
    /// Act as this user
    #[arg(long = "as", global = true, value_name = "USER", hide_short_help = true)]
    as_user: Option<String>,
    /// Act as a member of this group; repeatable
    #[arg(long, global = true, value_name = "GROUP", hide_short_help = true)]
    as_group: Vec<String>,
    /// Act with this UID
    #[arg(long, global = true, value_name = "UID", hide_short_help = true)]
    as_uid: Option<String>,
    /// Act with this extra; repeatable
    #[arg(long, global = true, value_name = "KEY=VALUE", value_parser = pair, hide_short_help = true)]
    as_user_extra: Vec<(String, String)>,
    /// How long to wait for each reply, such as 10s
    #[arg(long, global = true, value_name = "DURATION", value_parser = timeout, hide_short_help = true)]
    request_timeout: Option<Duration>,
    // Berth keeps no cache and asks for no compression, but scripts pass these.
    #[arg(long, global = true, hide = true)]
    cache_dir: Option<PathBuf>,
    #[arg(long, global = true, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    disable_compression: Option<bool>,
}

pub(crate) struct Cluster {
    pub(crate) client: Client,
    /// From `--namespace`, else from the context, else `default`.
    pub(crate) namespace: String,
}

impl Connection {
    /// Loads credentials; nothing is sent yet.
    pub(crate) async fn open(&self) -> Result<Cluster, ConnectError> {
        let (client, of_context) = self.access().connect().await?;
        Ok(Cluster { client, namespace: self.namespace().map_or(of_context, str::to_owned) })
    }

    pub(super) fn access(&self) -> Access {
        Access {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            cluster: self.cluster.clone(),
            user: self.user.clone(),
            server: self.server.clone(),
            tls_server_name: self.tls_server_name.clone(),
            certificate_authority: self.certificate_authority.clone(),
            insecure: self.insecure_skip_tls_verify == Some(true),
            client_certificate: self.client_certificate.clone(),
            client_key: self.client_key.clone(),
            token: self.token.clone(),
            as_user: self.as_user.clone(),
            as_uid: self.as_uid.clone(),
            as_groups: self.as_group.clone(),
            as_extras: self.as_user_extra.clone(),
            timeout: self.request_timeout.filter(|it| !it.is_zero()),
        }
    }

    /// How many of the words, from the first, make up one of these flags and its value.
    pub(crate) fn flag_length(words: &[OsString]) -> Option<usize> {
        let word = words.first()?.to_str()?;
        let mut command = Self::augment_args(clap::Command::new("").disable_help_flag(true));
        command.build();
        command.get_arguments().find_map(|flag| {
            let rest = match word.strip_prefix("--") {
                Some(long) => {
                    long.strip_prefix(flag.get_long()?).filter(|it| it.is_empty() || it.starts_with('='))?
                }
                None => word.strip_prefix('-')?.strip_prefix(flag.get_short()?)?,
            };
            Some(if rest.is_empty() && !flag.is_require_equals_set() { words.len().min(2) } else { 1 })
        })
    }

    /// Parses the flags from a command line that is still being typed.
    pub(super) fn among(line: impl Iterator<Item = OsString>) -> Option<Self> {
        let line: Vec<_> = line.collect();
        let flags = (0..line.len()).filter_map(|at| Some(&line[at..at + Self::flag_length(&line[at..])?]));
        let command =
            Self::augment_args(clap::Command::new("").no_binary_name(true).args_override_self(true));
        Self::from_arg_matches(&command.ignore_errors(true).try_get_matches_from(flags.flatten()).ok()?).ok()
    }

    /// Returns the namespace that the flag gives.
    pub(crate) fn namespace(&self) -> Option<&str> {
        self.namespace.last().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// Returns the namespaces for a command that takes several, by repeating the flag or with commas.
    pub(super) fn namespaces(&self) -> Vec<&str> {
        let all: BTreeSet<_> = self.namespace.iter().flat_map(|list| list.split(',')).collect();
        all.into_iter().filter(|name| !name.is_empty()).collect()
    }

    /// Whether a flag asks for a certain cluster.
    pub(crate) fn names_a_cluster(&self) -> bool {
        self.kubeconfig.is_some() || self.context.is_some() || self.cluster.is_some() || self.server.is_some()
    }
}

/// Builds the runtime for a command's requests.
pub(crate) fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// A bare number is seconds.
fn timeout(text: &str) -> anyhow::Result<Duration> {
    text.parse().map(Duration::from_secs).or_else(|_| duration(text))
}
