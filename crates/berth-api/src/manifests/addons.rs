//! The optional parts of an install.

use serde_json::{Value, json};

use super::rbac::{binding, bound_role, rule};
use super::{Addon, METRICS_SERVICE, VISIBILITY_SERVICE, object, service};
use crate::config::{WEBHOOK_SECRET, WEBHOOK_SERVICE};
use crate::{GROUP, documents};

pub(super) const CERTIFICATE: &str = "kueue-serving-cert";
const DASHBOARD_SERVICE: &str = "kueue-dashboard";
const DASHBOARD_PORT: u16 = 8444;

/// What an addon adds. The last three fields go into the manager's container, where a mount replaces any at its path.
#[derive(Default, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Addition {
    pub(super) objects: Vec<Value>,
    pub(super) args: Vec<Value>,
    pub(super) ports: Vec<Value>,
    pub(super) volume_mounts: Vec<Value>,
}

impl Addon {
    pub(super) const ALL: [Self; 4] = [Self::CertManager, Self::Dashboard, Self::Populator, Self::Prometheus];

    /// The key of its switch among the chart's values.
    pub(super) fn key(self) -> &'static str {
        match self {
            Self::CertManager => "certManager",
            Self::Dashboard => "dashboard",
            Self::Populator => "populator",
            Self::Prometheus => "prometheus",
        }
    }

    pub(super) fn addition(self, namespace: &str) -> Addition {
        match self {
            Self::CertManager => cert_manager(namespace),
            Self::Dashboard => Addition {
                objects: vec![service(namespace, DASHBOARD_SERVICE, "dashboard", 443, DASHBOARD_PORT)],
                args: vec![format!("--dashboard-bind-address=:{DASHBOARD_PORT}").into()],
                ports: vec![json!({"name": "dashboard", "containerPort": DASHBOARD_PORT, "protocol": "TCP"})],
                ..Addition::default()
            },
            Self::Populator => Addition {
                objects: bound_role(
                    None,
                    "berth-populator-role",
                    vec![rule(GROUP, "localqueues", "create")],
                    namespace,
                )
                .into(),
                args: vec!["--populate-local-queues=default".into()],
                ..Addition::default()
            },
            Self::Prometheus => Addition { objects: prometheus(namespace), ..Addition::default() },
        }
    }
}

/// One certificate serves every port.
fn cert_manager(namespace: &str) -> Addition {
    const ISSUER: &str = "kueue-selfsigned-issuer";
    let own =
        |kind, name, spec| object("cert-manager.io/v1", kind, Some(namespace), name, json!({"spec": spec}));
    let hosts = [WEBHOOK_SERVICE, METRICS_SERVICE, VISIBILITY_SERVICE, DASHBOARD_SERVICE]
        .map(|service| format!("{service}.{namespace}.svc"));
    let certificate = json!({"dnsNames": hosts, "secretName": WEBHOOK_SECRET, "issuerRef": {"kind": "Issuer", "name": ISSUER}});
    let mount = |path| json!({"name": "cert", "mountPath": path, "readOnly": true});
    Addition {
        objects: vec![
            own("Issuer", ISSUER, json!({"selfSigned": {}})),
            own("Certificate", CERTIFICATE, certificate),
        ],
        volume_mounts: ["/etc/kueue/dashboard/certs", "/etc/kueue/metrics/certs", "/visibility"]
            .map(mount)
            .into(),
        ..Addition::default()
    }
}

/// cert-manager puts its authority into the Secret, so the scraper can check whom it gives its token.
pub(super) fn verified_tls(namespace: &str) -> Value {
    let authority = json!({"secret": {"name": WEBHOOK_SECRET, "key": "ca.crt"}});
    json!({"serverName": format!("{METRICS_SERVICE}.{namespace}.svc"), "ca": authority})
}

fn prometheus(namespace: &str) -> Vec<Value> {
    const SCRAPER: &str = "berth-metrics-scraper";
    let own = |version, kind, name, body| object(version, kind, Some(namespace), name, body);
    let mut token = own("v1", "Secret", SCRAPER, json!({"type": "kubernetes.io/service-account-token"}));
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": SCRAPER});
    let mut may_scrape = binding(None, SCRAPER, "kueue-metrics-reader", namespace);
    may_scrape["subjects"][0]["name"] = SCRAPER.into();
    let monitor = json!({
        "selector": {"matchLabels": {"app.kubernetes.io/component": "metrics-service", "app.kubernetes.io/name": "kueue"}},
        "endpoints": [{
            "port": "https", "scheme": "https", "honorLabels": true, "tlsConfig": {"insecureSkipVerify": true},
            "authorization": {"credentials": {"name": SCRAPER, "key": "token"}},
        }],
    });
    let alerts = documents::read_values(include_bytes!("../../deploy/alerts.yaml")).expect("a test reads it");
    let panels = json!({"data": {"berth.json": include_str!("../../deploy/grafana.json")}});
    let mut dashboard = own("v1", "ConfigMap", "berth-grafana-dashboard", panels);
    dashboard["metadata"]["labels"]["grafana_dashboard"] = "1".into();
    vec![
        own("v1", "ServiceAccount", SCRAPER, json!({})),
        token,
        may_scrape,
        own(
            "monitoring.coreos.com/v1",
            "ServiceMonitor",
            "kueue-controller-manager-metrics-monitor",
            json!({"spec": monitor}),
        ),
        own("monitoring.coreos.com/v1", "PrometheusRule", "berth-alerts", json!({"spec": alerts.first()})),
        dashboard,
    ]
}
