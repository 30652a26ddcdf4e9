//! The parameters of a view.

use berth_api::names;
use berth_api::resource::Key;
use berth_control::mirror::Window;
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use crate::refusal::Refusal;

const MAX_BYTES: usize = 8 << 10;

/// The parameters sorted by name, without the empty ones.
#[derive(Clone, Debug)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(text: &str) -> Result<Self, Refusal> {
        if text.len() > MAX_BYTES {
            return Err(Refusal::new(
                StatusCode::URI_TOO_LONG,
                format!("A query may have {MAX_BYTES} bytes."),
            ));
        }
        let pairs = form_urlencoded::parse(text.as_bytes()).into_owned();
        let mut query = Self(pairs.filter(|(_, value)| !value.is_empty()).collect());
        query.0.sort_by(|left, right| left.0.cmp(&right.0));
        match query.namespace() {
            "" => {}
            name => names::dns_label(name).map_err(|cause| Refusal::bad("namespace", cause))?,
        }
        Ok(query)
    }

    /// Returns an empty string if the parameter is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    pub(crate) fn take(&mut self, name: &str) -> String {
        let value = self.text(name).to_owned();
        self.0.retain(|(own, _)| own != name);
        value
    }

    /// Returns the namespace that limits the view and the caller's rights. It is empty for the whole cluster.
    pub(crate) fn namespace(&self) -> &str {
        self.text("namespace")
    }

    /// Returns the key of the object that `name` names in that namespace.
    pub(crate) fn key(&self) -> Result<Key, Refusal> {
        names::dns_subdomain(self.text("name")).map_err(|cause| Refusal::bad("name", cause))?;
        match self.namespace() {
            "" => Err(Refusal::bad("namespace", "is required")),
            namespace => Ok(Key::new(namespace, self.text("name"))),
        }
    }

    /// Parses the parameter as a variant of an enum.
    pub(crate) fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        let chosen = text.map(|text| T::deserialize(StrDeserializer::<Error>::new(text)));
        chosen.transpose().map_err(|cause| Refusal::bad(name, cause))
    }

    pub(crate) fn window(&self, limit: usize) -> Result<Window, Refusal> {
        let offset = match self.text("offset") {
            "" => 0,
            text => text.parse().map_err(|_| Refusal::bad("offset", "must be a whole number, 0 or more"))?,
        };
        Ok(Window { offset, limit })
    }

    pub(crate) fn search(&self) -> String {
        self.text("q").trim().to_lowercase()
    }

    pub(crate) fn is_descending(&self) -> bool {
        self.text("order") == "desc"
    }
}
