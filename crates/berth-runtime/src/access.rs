//! Credentials for a command, chosen and overridden as kubectl does it.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kube::Config;
use kube::config::Kubeconfig;
use serde_json::json;

use crate::client::{BoxError, Client, ResponseBody, Transport};
use crate::connect::{ApiServer, ConnectError, PluginStderr, current_context, without_secrets};

/// Each field that is set overrides the kubeconfig.
#[derive(Default)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub tls_server_name: Option<String>,
    pub certificate_authority: Option<String>,
    pub insecure: bool,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub token: Option<String>,
    pub as_user: Option<String>,
    pub as_uid: Option<String>,
    pub as_groups: Vec<String>,
    pub as_extras: Vec<(String, String)>,
    /// How long to wait for each reply to begin.
    pub timeout: Option<Duration>,
}

impl Access {
    /// Returns the client, and the context's namespace.
    pub async fn connect(&self) -> Result<(Client, String), ConnectError> {
        let origin = match &self.kubeconfig {
            Some(path) => path.display().to_string(),
            None => "--kubeconfig, KUBECONFIG, ~/.kube/config or the pod".to_owned(),
        };
        let mut config = self.load().await.map_err(|cause| ConnectError::Credentials { origin, cause })?;
        self.identify(&mut config);
        let namespace = config.default_namespace.clone();
        let transport =
            ApiServer::new(config, PluginStderr::Shown).map_err(ConnectError::Connection)?.connection();
        let client = match self.timeout {
            Some(timeout) => Client::new(WithTimeout(transport, timeout)),
            None => Client::new(transport),
        };
        Ok((client, namespace))
    }

    /// Returns the names in the kubeconfig's `contexts`, `clusters` or `users`.
    pub fn names(&self, list: &str) -> Vec<String> {
        let file = self.read().unwrap_or_default();
        match list {
            "contexts" => file.contexts.into_iter().map(|it| it.name).collect(),
            "clusters" => file.clusters.into_iter().map(|it| it.name).collect(),
            _ => file.auth_infos.into_iter().map(|it| it.name).collect(),
        }
    }

    async fn load(&self) -> Result<Config, BoxError> {
        let mut file = self.read()?;
        let wanted = self.context.as_ref().or(file.current_context.as_ref()).filter(|it| !it.is_empty());
        let mut context = match wanted {
            Some(name) => pick("context", name, file.contexts.iter().map(|it| (&it.name, &it.context)))?,
            None if self.server.is_some() || self.cluster.is_some() => Default::default(),
            None => return Config::incluster().map_err(|_| "no cluster is named there".into()),
        };
        let mut cluster = match self.cluster.as_ref().unwrap_or(&context.cluster) {
            name if name.is_empty() => Default::default(),
            name => pick("cluster", name, file.clusters.iter().map(|it| (&it.name, &it.cluster)))?,
        };
        if let Some(name) = &self.user {
            pick("user", name, file.auth_infos.iter().map(|it| (&it.name, &it.auth_info)))?;
            context.user = Some(name.clone());
        }
        if let Some(server) = &self.server {
            cluster.server =
                Some(if server.contains("://") { server.clone() } else { format!("https://{server}") });
            cluster.tls_server_name = None;
        }
        if self.insecure || self.certificate_authority.is_some() {
            cluster.insecure_skip_tls_verify = Some(self.insecure);
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
        }
        cluster.tls_server_name = self.tls_server_name.clone().or(cluster.tls_server_name);
        file.clusters = serde_json::from_value(json!([{"name": context.cluster, "cluster": cluster}]))?;
        file.contexts = serde_json::from_value(json!([{"name": "chosen", "context": context}]))?;
        file.current_context = Some("chosen".to_owned());
        Ok(current_context(file).await?)
    }

    /// Only a file that is named by the flag has to exist.
    fn read(&self) -> Result<Kubeconfig, BoxError> {
        let paths = match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).filter(|it| it.exists()).collect(),
            (None, None) => std::env::home_dir()
                .map(|it| it.join(".kube/config"))
                .into_iter()
                .filter(|it| it.exists())
                .collect(),
        };
        let merged =
            paths.iter().try_fold(Kubeconfig::default(), |all, it| all.merge(Kubeconfig::read_from(it)?));
        merged.map_err(without_secrets)
    }

    fn identify(&self, config: &mut Config) {
        let user = &mut config.auth_info;
        if let Some(token) = &self.token {
            (user.token_file, user.exec, user.auth_provider, user.password) = (None, None, None, None);
            user.token = Some(token.as_str().into());
        }
        if let Some(path) = &self.client_certificate {
            (user.client_certificate, user.client_certificate_data) = (Some(path.clone()), None);
        }
        if let Some(path) = &self.client_key {
            (user.client_key, user.client_key_data) = (Some(path.clone()), None);
        }
        user.impersonate = self.as_user.clone().or(user.impersonate.take());
        user.impersonate_uid = self.as_uid.clone().or(user.impersonate_uid.take());
        if !self.as_groups.is_empty() {
            user.impersonate_groups = Some(self.as_groups.clone());
        }
        for (key, value) in &self.as_extras {
            user.impersonate_user_extra
                .get_or_insert_default()
                .entry(key.clone())
                .or_default()
                .push(value.clone());
        }
    }
}

fn pick<'a, T: Clone + Default + 'a>(
    what: &str,
    name: &str,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)> + Clone,
) -> Result<T, String> {
    let found = entries.clone().find(|(own, _)| *own == name).map(|(_, it)| it.clone().unwrap_or_default());
    found.ok_or_else(|| {
        let known: Vec<_> = entries.map(|(name, _)| name).take(20).collect();
        format!("there is no {what} {name:?} among {known:?}")
    })
}

struct WithTimeout<T>(T, Duration);

impl<T: Transport> Transport for WithTimeout<T> {
    fn send(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<ResponseBody>, BoxError>> {
        let (reply, limit) = (self.0.send(request), self.1);
        Box::pin(async move {
            tokio::time::timeout(limit, reply).await.map_err(|_| format!("timed out after {limit:?}"))?
        })
    }
}
