//! Settings of the manager as a process: what it listens on, its client and its lease.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::section::{nanoseconds, non_empty, positive_duration, section};
use crate::meta::LabelSelector;
use crate::record::choice;
use crate::{Map, SmolStr};

section! {
    /// The webhook server.
    pub struct Webhook {
        port: u16 = 9443,
        /// Empty is every interface.
        host: SmolStr,
        cert_dir: SmolStr = "/tmp/k8s-webhook-server/serving-certs".into() => "non_empty",
    }

    /// The probes.
    pub struct Health {
        /// `host:port`, `:port`, or `0` for no server.
        health_probe_bind_address: SmolStr = ":8081".into() => "non_empty",
        readiness_endpoint_name: SmolStr = "/readyz".into() => "non_empty",
        liveness_endpoint_name: SmolStr = "/healthz".into() => "non_empty",
    }

    /// The metrics server.
    pub struct Metrics {
        /// `host:port`, `:port`, or `0` for no server.
        bind_address: SmolStr = ":8443".into() => "non_empty",
        enable_cluster_queue_resources: bool,
        custom_labels: Vec<CustomLabel>,
        local_queue_metrics: LocalQueueMetrics = LocalQueueMetrics { enable: true, local_queue_selector: None },
    }

    /// Which LocalQueues have metrics. A block that leaves out `enable` turns them off.
    pub struct LocalQueueMetrics {
        enable: bool,
        local_queue_selector: Option<LabelSelector>,
    }

    /// A metric label copied from objects. With neither key set, the label `name` is the source.
    pub struct CustomLabel {
        name: SmolStr,
        source_label_key: Option<SmolStr> => "non_empty",
        source_annotation_key: Option<SmolStr> => "non_empty",
        source_kind: SourceKind,
        tracked_values: Vec<SmolStr>,
    }

    /// The visibility API's server.
    pub struct VisibilityServer {
        bind_address: IpAddr = Ipv4Addr::UNSPECIFIED.into(),
        bind_port: u16 = 8082,
    }

    /// The TLS of every server.
    pub struct Tls {
        min_version: TlsVersion,
        /// By Go's names. Empty is the default set.
        cipher_suites: Vec<SmolStr>,
        /// By IANA's numbers. Empty is the default set.
        curve_preferences: Vec<u16>,
    }

    /// Whether the manager issues the webhook's certificate, and where to.
    pub struct InternalCertManagement {
        enable: bool = true,
        webhook_service_name: SmolStr = super::WEBHOOK_SERVICE.into(),
        webhook_secret_name: SmolStr = super::WEBHOOK_SECRET.into(),
    }

    /// The Lease.
    pub struct LeaderElection {
        leader_elect: bool = true,
        resource_name: SmolStr = "c1f6bfd2.kueue.x-k8s.io".into() => "non_empty",
        resource_namespace: SmolStr = super::DEFAULT_NAMESPACE.into() => "non_empty",
        resource_lock: SmolStr = "leases".into() => "non_empty",
        lease_duration: Duration = Duration::from_secs(15) => "positive_duration",
        renew_deadline: Duration = Duration::from_secs(10) => "positive_duration",
        retry_period: Duration = Duration::from_secs(2) => "positive_duration",
    }

    /// Tuning of the controllers.
    pub struct Controller {
        group_kind_concurrency: Map<i64>,
        cache_sync_timeout: Duration = Duration::from_secs(120) => "nanoseconds",
    }

    /// The limit on requests to the API server.
    pub struct ClientConnection {
        /// Negative is no limit. Never zero.
        qps: f64 = 300.0,
        /// At least 1.
        burst: u32 = 500,
    }
}

choice! {
    pub enum SourceKind {
        ClusterQueue,
        LocalQueue,
        Cohort,
        Workload,
    }

    pub enum TlsVersion {
        Tls12 = "VersionTLS12",
        Tls13 = "VersionTLS13",
    }
}
