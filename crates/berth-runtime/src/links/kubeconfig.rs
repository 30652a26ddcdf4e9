//! Which kubeconfigs may be used for a worker. A message quotes only a cluster's name, since any other part may be a
//! credential.

use berth_api::config::ClusterProfile;
use berth_api::{documents, names};
use berth_control::LinkFault;
use http::uri::Authority;
use serde_json::{Value, json};

pub(super) const BAD: &str = "BadKubeConfig";
const INSECURE: &str = "InsecureKubeConfig";
pub(super) const BAD_PROFILE: &str = "BadClusterProfile";
pub(super) const MAX_BYTES: usize = 1 << 20;

const FORBIDDEN_FOR_CLUSTERS: [(&str, &str); 2] = [
    ("insecure-skip-tls-verify", "insecure TLS verification is not allowed"),
    (
        "certificate-authority",
        "certificate-authority file paths are not allowed, use certificate-authority-data",
    ),
];
const FORBIDDEN_FOR_USERS: [(&str, &str); 7] = [
    ("tokenFile", "tokenFile is not allowed"),
    ("client-certificate", "client-certificate file paths are not allowed, use client-certificate-data"),
    ("client-key", "client-key file paths are not allowed, use client-key-data"),
    ("username", "username is not allowed, since it is basic authentication"),
    ("password", "password is not allowed, since it is basic authentication"),
    ("exec", "exec is not allowed, since it runs a program"),
    ("auth-provider", "auth-provider is not allowed, since it runs a plugin"),
];

/// The start of the message is Kueue's, which alerts may match.
pub(super) fn fault(reason: &'static str, cause: impl std::fmt::Display) -> LinkFault {
    LinkFault { reason, message: format!("load client config failed: {cause}") }
}

fn entries<'a>(object: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    object[list].as_array().into_iter().flatten()
}

fn forbid(part: &Value, rules: &[(&str, &str)]) -> Result<(), String> {
    let is_set = |value: &Value| !(value.is_null() || *value == false || value == "");
    let broken = rules.iter().find(|(field, _)| is_set(&part[field]));
    broken.map_or(Ok(()), |(_, cause)| Err((*cause).to_owned()))
}

/// `entry` has a `name` and a `cluster`.
fn check_cluster(entry: &Value) -> Result<(), String> {
    let name = entry["name"].as_str().unwrap_or_default();
    forbid(&entry["cluster"], &FORBIDDEN_FOR_CLUSTERS)
        .map_err(|cause| format!("{cause} for cluster {name:.253}"))
}

/// Validates a kubeconfig, and returns one with only the current context's cluster and user.
pub(super) fn validate(text: &[u8]) -> Result<Value, LinkFault> {
    let check = || {
        let documents = (text.len() <= MAX_BYTES)
            .then(|| documents::read(text))
            .ok_or("the kubeconfig is larger than 1 MiB")?;
        let config = documents
            .ok()
            .and_then(|all| all.into_iter().next())
            .ok_or("the kubeconfig is neither YAML nor JSON")?
            .1;
        entries(&config, "users").try_for_each(|entry| forbid(&entry["user"], &FORBIDDEN_FOR_USERS))?;
        entries(&config, "clusters").try_for_each(check_cluster)?;
        let named = |list, name: &Value| {
            entries(&config, list).find(|entry| name.is_string() && entry["name"] == *name)
        };
        let context = &named("contexts", &config["current-context"])
            .ok_or("current-context names no context")?["context"];
        let cluster = named("clusters", &context["cluster"]).ok_or("the current context names no cluster")?;
        assemble(
            &cluster["cluster"],
            named("users", &context["user"]).map_or(json!({}), |user| user["user"].clone()),
        )
    };
    check().map_err(|cause| fault(INSECURE, cause))
}

fn plain_authority(url: &Value) -> Option<Authority> {
    let url: http::Uri = url.as_str()?.parse().ok()?;
    let host = url.scheme().and(url.host())?.trim_matches(['[', ']']).to_lowercase();
    let is_plain = host.parse::<std::net::IpAddr>().is_ok() || names::dns_subdomain(&host).is_ok();
    url.authority().filter(|_| is_plain).cloned()
}

fn assemble(cluster: &Value, user: Value) -> Result<Value, String> {
    let has_login = |it: &Authority| it.as_str().contains('@');
    if plain_authority(&cluster["server"]).is_none_or(|it| has_login(&it)) {
        return Err("the cluster's server must be a URL with a plain host name or address".to_owned());
    }
    let proxy = &cluster["proxy-url"];
    if !(proxy.is_null() || proxy == "") && plain_authority(proxy).is_none() {
        return Err("the cluster's proxy-url must be a URL with a plain host name or address".to_owned());
    }
    Ok(json!({
        "current-context": "worker",
        "contexts": [{"name": "worker", "context": {"cluster": "worker", "user": "worker"}}],
        "clusters": [{"name": "worker", "cluster": cluster}],
        "users": [{"name": "worker", "user": user}],
    }))
}

/// The program comes from the Configuration alone; the profile only says which provider and which server.
pub(super) fn from_profile(profile: &Value, settings: &ClusterProfile) -> Result<Value, LinkFault> {
    let offered = |name: &str| {
        let lists = ["accessProviders", "credentialProviders"].into_iter();
        lists.flat_map(|list| entries(&profile["status"], list)).find(|provider| provider["name"] == name)
    };
    let mut providers = settings.access_providers.iter().chain(&settings.credentials_providers);
    let lack = match providers.clone().next() {
        Some(_) => "no access provider configured that the ClusterProfile offers",
        None => "no access provider configured",
    };
    let (plugin, offer) = providers
        .find_map(|provider| Some((&provider.exec_config, offered(&provider.name)?)))
        .ok_or_else(|| fault(BAD_PROFILE, lack))?;
    let variables: Vec<_> = plugin.env.iter().map(|it| json!({"name": it.name, "value": it.value})).collect();
    let exec = json!({
        "apiVersion": plugin.api_version, "command": plugin.command, "args": plugin.args, "env": variables,
        "provideClusterInfo": plugin.provide_cluster_info, "interactiveMode": "Never",
    });
    check_cluster(offer)
        .and_then(|()| assemble(&offer["cluster"], json!({"exec": exec})))
        .map_err(|cause| fault("BadRestConfig", cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(cluster: &str, user: &str) -> Option<String> {
        let text = format!(
            "current-context: a\ncontexts: [{{name: a, context: {{cluster: b, user: c}}}}]\n\
             clusters: [{{name: b, cluster: {{{cluster}}}}}]\nusers: [{{name: c, user: {{{user}}}}}]"
        );
        validate(text.as_bytes()).err().map(|fault| fault.message)
    }

    #[test]
    fn a_refusal_names_the_field_and_never_its_value() {
        const SERVER: &str = "server: 'https://Worker.example:6443'";
        assert_eq!(message(SERVER, "token: hush"), None);
        assert_eq!(message(&format!("{SERVER}, proxy-url: 'http://me:hush@gate.example'"), ""), None);
        for (cluster, user, cause) in [
            (SERVER, "tokenFile: hush", "load client config failed: tokenFile is not allowed"),
            (SERVER, "client-key: hush", "use client-key-data"),
            (SERVER, "exec: {command: hush}", "runs a program"),
            (SERVER, "token: [hush", "neither YAML nor JSON"),
            ("insecure-skip-tls-verify: true", "", "insecure TLS verification is not allowed for cluster b"),
            ("server: 'https://worker.example', proxy-url: hush", "", "proxy-url must be a URL"),
            ("server: 'https://me:hush@worker.example'", "", "plain host name"),
        ] {
            let message = message(cluster, user).unwrap_or_default();
            assert!(message.contains(cause) && !message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn a_profile_names_the_server_and_the_configuration_the_program() {
        let mut settings =
            ClusterProfile { access_providers: vec![Default::default()], ..Default::default() };
        settings.access_providers[0].name = "vault".into();
        settings.access_providers[0].exec_config.command = "login".into();
        let profile = |name| json!({"status": {"accessProviders": [{"name": name, "cluster": {"server": "https://a.example"}}]}});
        let config = from_profile(&profile("vault"), &settings).unwrap_or_default();
        assert_eq!(config["users"][0]["user"]["exec"]["command"], "login");
        assert_eq!(config["clusters"][0]["cluster"]["server"], "https://a.example");
        assert!(from_profile(&profile("other"), &settings).is_err_and(|fault| fault.reason == BAD_PROFILE));
    }
}
