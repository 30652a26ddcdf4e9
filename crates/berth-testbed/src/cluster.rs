//! A real control plane on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use crate::programs::{random_bytes, retry};
use crate::{Api, Process, free_port, program, reference};

/// etcd and kube-apiserver, with RBAC on and no controllers. Dropping it stops them and removes their files.
pub struct Cluster {
    processes: Vec<Process>,
    folder: TempDir,
    url: String,
    authority: String,
    api: Api,
}

impl Cluster {
    /// Returns once the server is ready and the `default` namespace exists.
    pub async fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("berth-testbed-").tempdir()?;
        let (port, token) = (free_port()?, BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<32>()?));
        let url = format!("https://127.0.0.1:{port}");
        let authority = write_keys(folder.path())?;
        fs::write(folder.path().join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        let api = Api::remote(&url, &authority, &token)?;
        let mut cluster = Self { processes: Vec::new(), folder, url, authority, api: api.clone() };
        cluster.write_kubeconfig(&cluster.kubeconfig(), &token)?;
        let storage = cluster.start_etcd()?;
        cluster.start_api_server(port, &storage)?;

        let (api, default) = (&api, &reference("v1", "Namespace", "", "default"));
        let ready = retry(Duration::from_secs(180), || {
            let alive = cluster.processes.iter_mut().try_for_each(Process::check_alive);
            async move {
                if alive.is_ok() {
                    api.request("GET", "/readyz", "", "").await?;
                    api.get(default).await?;
                }
                anyhow::Ok(alive)
            }
        });
        ready.await.context("kube-apiserver did not become ready")??;
        Ok(cluster)
    }

    /// A client with every right.
    pub fn api(&self) -> Api {
        self.api.clone()
    }

    /// A scratch folder that lasts as long as the cluster.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A kubeconfig with every right.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder().join("admin.kubeconfig")
    }

    /// Writes a kubeconfig with the rights of an existing ServiceAccount.
    pub async fn service_account_kubeconfig(&self, namespace: &str, name: &str) -> Result<PathBuf> {
        let file = self.folder().join(format!("{namespace}.{name}.kubeconfig"));
        self.write_kubeconfig(&file, &self.token(namespace, name).await?)?;
        Ok(file)
    }

    /// Writes what a kubelet mounts into a pod of that ServiceAccount. Returns the port of the API server.
    pub(crate) async fn write_pod_credentials(
        &self,
        folder: &Path,
        namespace: &str,
        name: &str,
    ) -> Result<&str> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("token"), self.token(namespace, name).await?)?;
        fs::write(folder.join("ca.crt"), &self.authority)?;
        fs::write(folder.join("namespace"), namespace)?;
        Ok(self.url.rsplit_once(':').context("the server has no port")?.1)
    }

    /// A client with the rights of an existing ServiceAccount.
    pub async fn service_account_api(&self, namespace: &str, name: &str) -> Result<Api> {
        Api::remote(&self.url, &self.authority, &self.token(namespace, name).await?)
    }

    /// Runs the scheduler and the controllers of Jobs, garbage and aggregated roles, until the result is dropped.
    pub fn start_controllers(&self) -> Result<[Process; 2]> {
        let start = |name: &str, flags: &[&str]| {
            let mut command = Command::new(program(name)?);
            command.arg("--kubeconfig").arg(self.kubeconfig()).args(flags);
            command.args([
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=1000",
                "--kube-api-burst=1000",
            ]);
            Process::spawn(&mut command, &self.folder().join(format!("{name}.log")))
        };
        let controllers = ["job", "ttl-after-finished", "garbage-collector", "clusterrole-aggregation"];
        let controllers = controllers.map(|name| format!("{name}-controller")).join(",");
        Ok([
            start("kube-controller-manager", &["--controllers", &controllers])?,
            start("kube-scheduler", &[])?,
        ])
    }

    /// The CPU time that etcd and kube-apiserver have used so far.
    pub fn cpu(&self) -> Result<Duration> {
        self.processes.iter().map(Process::cpu).sum()
    }

    async fn token(&self, namespace: &str, name: &str) -> Result<String> {
        let path =
            self.api.subresource("token").path(&reference("v1", "ServiceAccount", namespace, name)).await?;
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86_400}});
        let issued = self.api.request("POST", &path, "application/json", request.to_string()).await?.body;
        Ok(issued["status"]["token"].as_str().context("no token was issued")?.to_owned())
    }

    /// Runs in the cluster's folder, so that flags hold no paths and may be split at spaces.
    fn run(&mut self, name: &str, flags: &str) -> Result<()> {
        let mut command = Command::new(fs::canonicalize(program(name)?)?);
        command.current_dir(self.folder()).args(flags.split_whitespace());
        self.processes.push(Process::spawn(&mut command, &self.folder().join(format!("{name}.log")))?);
        Ok(())
    }

    fn start_etcd(&mut self) -> Result<String> {
        let [clients, peers] = [free_port()?, free_port()?].map(|port| format!("http://127.0.0.1:{port}"));
        let flags = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        self.run("etcd", &flags)?;
        Ok(clients)
    }

    /// Streaming lists are off because conda-forge's etcd is too old for them. The two admission plugins are
    /// off because they wait for controllers.
    fn start_api_server(&mut self, port: u16, storage: &str) -> Result<()> {
        let flags = format!(
            "--etcd-servers={storage}
             --feature-gates=WatchList=false,DRADeviceTaints=true,DRAExtendedResource=true,DRAPartitionableDevices=true
             --runtime-config=resource.k8s.io/v1alpha3=true
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
             --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=server-ca.crt
             --token-auth-file=tokens.csv --authorization-mode=RBAC
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition
             --service-account-issuer=testbed --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key
             --proxy-client-cert-file=front-proxy.crt --proxy-client-key-file=front-proxy.key
             --requestheader-client-ca-file=front-proxy-ca.crt --requestheader-allowed-names=front-proxy
             --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
             --requestheader-extra-headers-prefix=X-Remote-Extra-"
        );
        self.run("kube-apiserver", &flags)
    }

    fn write_kubeconfig(&self, file: &Path, token: &str) -> Result<()> {
        let server = json!({"server": self.url, "certificate-authority-data": BASE64_STANDARD.encode(&self.authority)});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "testbed",
            "clusters": [{"name": "testbed", "cluster": server}],
            "users": [{"name": "testbed", "user": {"token": token}}],
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
        });
        Ok(fs::write(file, config.to_string())?)
    }
}

/// Returns the authority that vouches for the server.
fn write_keys(folder: &Path) -> Result<String> {
    let accounts = KeyPair::generate()?;
    fs::write(folder.join("accounts.key"), accounts.serialize_pem())?;
    fs::write(folder.join("accounts.pub"), accounts.public_key_pem())?;
    write_identity(folder, "front-proxy")?;
    write_identity(folder, "server")
}

/// Writes a key, its certificate, and an authority that vouches for it alone. Returns the authority.
fn write_identity(folder: &Path, name: &str) -> Result<String> {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, format!("{name}-ca"));
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
    let mut parameters = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    let key = KeyPair::generate()?;
    fs::write(folder.join(format!("{name}.crt")), parameters.signed_by(&key, &authority)?.pem())?;
    fs::write(folder.join(format!("{name}.key")), key.serialize_pem())?;
    fs::write(folder.join(format!("{name}-ca.crt")), authority.pem())?;
    Ok(authority.pem())
}
