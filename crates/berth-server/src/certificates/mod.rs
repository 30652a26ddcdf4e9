//! The webhook's certificate: issued into a Secret and trusted everywhere, or read from files.

mod bundles;
mod files;
mod issue;
mod standalone;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use berth_api::config::Settings;
use berth_api::resource::{Key, Resource};
use berth_control::{Change, Failure, Request, Verb};
use berth_runtime::{BoxError, Client, Watch, Watcher};
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::bundles::MUTATING;
pub(crate) use self::files::follow_files;
use self::issue::Files;
pub(crate) use self::standalone::standalone;
use crate::tls::{Identity, key_pair};

const SECRET: Resource = Resource::of("v1", "Secret", "secrets");
const RECHECK: Duration = Duration::from_hours(12);
const RETRY: Duration = Duration::from_secs(1);

/// Every replica runs this. They agree because each follows the Secret, whose updates are conditional.
pub(crate) async fn manage(settings: Arc<Settings>, client: Client, identity: Identity) {
    let names = &settings.internal_cert_management;
    let key = Key::new(&settings.namespace, &names.webhook_secret_name);
    let host = format!("{}.{}.svc", names.webhook_service_name, settings.namespace);
    let (authority, mut keepers) = (watch::Sender::new(String::new()), JoinSet::new());
    let mut trusted: Vec<_> = bundles::holders(&names.webhook_service_name)
        .map(|holder| {
            let written = watch::Sender::new(false);
            let receiver = written.subscribe();
            keepers.spawn(bundles::keep(holder, client.clone(), authority.subscribe(), written));
            receiver
        })
        .collect();

    let watch = Watch { namespace: key.namespace().into(), name: key.name().into(), ..Watch::all(SECRET) };
    let mut watcher = Watcher::new(client.clone(), watch);
    loop {
        let wait = match renew(&client, &key, &host).await {
            Ok(files) => {
                authority.send_replace(STANDARD.encode(&files.authority));
                // Readiness must mean that the API server can call the webhooks, but one object that cannot be patched
                // must not block it.
                for receiver in &mut trusted {
                    let _ = tokio::time::timeout(RETRY * 3, receiver.wait_for(|written| *written)).await;
                }
                match key_pair(&files.certificate, &files.key) {
                    Ok(key) => identity.replace(key),
                    Err(error) => tracing::error!(secret = %key, %error, "cannot serve the certificate"),
                }
                RECHECK
            }
            Err(error) => {
                tracing::warn!(secret = %key, %error, "cannot get the webhook's certificate; retrying");
                RETRY
            }
        };
        let changed =
            async { while !matches!(watcher.next().await, Change::Stored(_) | Change::Deleted(_)) {} };
        let _ = tokio::time::timeout(wait, changed).await;
    }
}

/// Returns the Secret's files, once they are valid.
async fn renew(client: &Client, key: &Key, host: &str) -> Result<Files, BoxError> {
    loop {
        let mut secret =
            client.find(&SECRET, key).await?.ok_or("the Secret does not exist; the install creates it")?;
        let file = |name: &str| {
            STANDARD.decode(secret["data"][name].as_str().unwrap_or_default()).unwrap_or_default()
        };
        let stored = Files {
            authority: file("ca.crt"),
            authority_key: file("ca.key"),
            certificate: file("tls.crt"),
            key: file("tls.key"),
        };
        let (now, host) = (Timestamp::now(), host.to_owned());
        if stored.are_valid(&host, now) {
            return Ok(stored);
        }
        let files = tokio::task::spawn_blocking(move || stored.reissued(&host, now)).await??;
        let contents = [
            ("ca.crt", &files.authority),
            ("ca.key", &files.authority_key),
            ("tls.crt", &files.certificate),
            ("tls.key", &files.key),
        ];
        for (name, content) in contents {
            secret["data"][name] = Value::from(STANDARD.encode(content));
        }
        match client.call(&Request::new(Verb::Update, &SECRET, key, secret)).await {
            Err(Failure::Conflict) => {}
            result => {
                result?;
                tracing::info!(secret = %key, "issued a webhook certificate");
                return Ok(files);
            }
        }
    }
}
