//! Live settings: the Configuration in a watched ConfigMap.

use std::sync::Arc;

use berth_api::config::Settings;
use berth_api::manifests::CONFIG_FILE;
use serde_json::Value;

use crate::base::{Event, RawObject};
use crate::store::Store;

impl Store {
    /// Returns true if the settings have changed.
    pub(crate) fn set_live_settings(&mut self, raw: Option<&RawObject>) -> bool {
        let Some(raw) = raw else {
            self.live_settings = None;
            return false;
        };
        let before = Arc::clone(&self.settings);
        let config_map = &raw.target.key;
        let reloaded =
            raw.value().map_err(|fault| fault.to_string()).and_then(|it| reload(&self.settings, &it));
        self.live_settings = Some(match reloaded {
            Err(cause) => {
                tracing::error!(%config_map, cause, "the live settings are invalid; the last good ones stay");
                Event::warning("InvalidSettings", format!("The last good settings stay in force: {cause}"))
            }
            Ok((settings, held_back)) => {
                if settings != *self.settings {
                    tracing::info!(%config_map, "applying the live settings");
                    self.settings = Arc::new(settings);
                }
                let keys = held_back.join(", ");
                if keys.is_empty() {
                    Event::normal("SettingsInForce", "The Configuration is in force")
                } else {
                    tracing::warn!(%config_map, keys, "these keys have changed, and need a restart");
                    Event::warning(
                        "RestartNeeded",
                        format!("The Configuration is in force, except for: {keys}"),
                    )
                }
            }
        });
        !Arc::ptr_eq(&before, &self.settings)
    }
}

fn reload(settings: &Settings, config_map: &Value) -> Result<(Settings, Vec<&'static str>), String> {
    let only =
        config_map["data"].as_object().filter(|data| data.len() == 1).and_then(|data| data.values().next());
    let text = only.unwrap_or(&config_map["data"][CONFIG_FILE]).as_str();
    let text = text.ok_or_else(|| format!("data: expected one entry, or one named {CONFIG_FILE}"))?;
    settings.reloaded(text).map_err(|error| error.to_string())
}
