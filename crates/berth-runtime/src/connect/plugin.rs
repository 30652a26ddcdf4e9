//! A kubeconfig's `exec`: a program that prints a token or a certificate. No message here quotes its output.

use std::io::{ErrorKind, IsTerminal};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::HeaderValue;
use jiff::{SignedDuration, Timestamp};
use kube::config::{ExecConfig, ExecInteractiveMode};
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use super::identity;
use crate::client::BoxError;

/// What becomes of a plugin's standard error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PluginStderr {
    Shown,
    Hidden,
}

pub(super) struct Plugin {
    exec: Arc<ExecConfig>,
    stderr: PluginStderr,
    current: Arc<Mutex<Arc<Credential>>>,
}

pub(super) struct Credential {
    token: Option<HeaderValue>,
    certificate: Option<Arc<CertifiedKey>>,
    renew_at: Option<Timestamp>,
    is_discarded: AtomicBool,
}

#[derive(Deserialize)]
struct Printed {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Plugin {
    /// Runs the program for the first time.
    pub(super) fn start(exec: ExecConfig, stderr: PluginStderr) -> Result<Self, String> {
        let current = Arc::new(Mutex::new(run(&exec, stderr)?));
        Ok(Self { exec: Arc::new(exec), stderr, current })
    }

    /// Runs the program again if the credential is due for renewal. Concurrent callers share one run.
    pub(super) async fn credential(&self) -> Result<Arc<Credential>, BoxError> {
        let mut current = Arc::clone(&self.current).lock_owned().await;
        if !current.is_due() {
            return Ok(current.clone());
        }
        // The result is kept even if this caller has stopped waiting.
        let (exec, stderr) = (Arc::clone(&self.exec), self.stderr);
        let renewal = move || run(&exec, stderr).inspect(|renewed| *current = renewed.clone());
        Ok(tokio::task::spawn_blocking(renewal).await??)
    }
}

impl Credential {
    pub(super) fn token(&self) -> Option<&HeaderValue> {
        self.token.as_ref()
    }

    pub(super) fn certificate(&self) -> Option<&Arc<CertifiedKey>> {
        self.certificate.as_ref()
    }

    /// Drops a credential that the server has refused, so that the next request gets a new one.
    pub(super) fn discard(&self) {
        self.is_discarded.store(true, Ordering::Relaxed);
    }

    fn is_due(&self) -> bool {
        self.is_discarded.load(Ordering::Relaxed)
            || self.renew_at.is_some_and(|time| time <= Timestamp::now())
    }

    fn read(output: &[u8], now: Timestamp) -> Result<Self, String> {
        let Printed { status } =
            serde_json::from_slice(output).map_err(|_| "has printed no ExecCredential")?;
        let [token, chain, key] = [status.token, status.client_certificate_data, status.client_key_data]
            .map(|text| text.filter(|text| !text.is_empty()));
        let token = token.map(|token| HeaderValue::try_from(format!("Bearer {token}"))).transpose();
        let mut token = token.map_err(|_| "has given a token that no header can hold")?;
        token.iter_mut().for_each(|token| token.set_sensitive(true));
        let certificate = chain.zip(key).map(|(chain, key)| identity::read(chain.as_bytes(), key.as_bytes()));
        let certificate = certificate.transpose().map_err(|cause| format!("is of no use: {cause}"))?;
        if token.is_none() && certificate.is_none() {
            return Err("has given neither a token nor a certificate with its key".to_owned());
        }
        // It is renewed a little early, so that no request is in flight when it expires.
        let margin = |end: Timestamp| (end.duration_since(now) / 10).min(SignedDuration::from_secs(10));
        let renew_at = status.expiration_timestamp.map(|end| end.checked_sub(margin(end)).unwrap_or(end));
        Ok(Self { token, certificate, renew_at, is_discarded: AtomicBool::new(false) })
    }
}

fn run(exec: &ExecConfig, stderr: PluginStderr) -> Result<Arc<Credential>, String> {
    let program = exec.command.as_deref().ok_or("the credential plugin has no command")?;
    let credential = output_of(program, exec, stderr).and_then(|it| Credential::read(&it, Timestamp::now()));
    credential.map(Arc::new).map_err(|cause| format!("the credential plugin {program:?} {cause}"))
}

fn output_of(program: &str, exec: &ExecConfig, stderr: PluginStderr) -> Result<Vec<u8>, String> {
    let interactive =
        exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err("needs a terminal on standard input".to_owned());
    }
    let mut info = json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if exec.provide_cluster_info {
        info["spec"]["cluster"] = json!(exec.cluster);
    }
    let stream = |is_ours: bool| if is_ours { Stdio::inherit() } else { Stdio::null() };
    let output = Command::new(program)
        .args(exec.args.iter().flatten())
        .envs(exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(stream(interactive))
        .stderr(stream(stderr == PluginStderr::Shown))
        .output();
    match (output, exec.install_hint.as_deref().map(str::trim)) {
        (Ok(output), _) if output.status.success() => Ok(output.stdout),
        (Ok(output), _) => Err(format!("has failed: {}", output.status)),
        (Err(error), _) if error.kind() != ErrorKind::NotFound => Err(format!("cannot be run: {error}")),
        (Err(_), Some(hint)) => {
            Err(format!("is not installed. {}", Vec::from_iter(hint.split_whitespace()).join(" ")))
        }
        (Err(_), None) => Err("is not installed".to_owned()),
    }
}
