//! Objects and lists in the form that a client asked for.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use serde_json::{Value, json};

use super::{Body, Call, reply, table};
use crate::error::{Error, Result};
use crate::store::Stored;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Whole,
    Metadata,
    Table,
}

impl Form {
    pub(super) fn negotiate(accept: &str) -> Result<Self> {
        let form = |offer: &str| {
            let mut parts = offer.split(';').map(str::trim);
            let is_json = matches!(parts.next()?, "" | "*/*" | "application/*" | "application/json");
            match parts.find_map(|part| part.strip_prefix("as=")) {
                _ if !is_json => None,
                None => Some(Self::Whole),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") => Some(Self::Metadata),
                Some("Table") => Some(Self::Table),
                Some(_) => None,
            }
        };
        let refusal = || Error::new(406, "NotAcceptable", "the sandbox answers only in application/json");
        accept.split(',').find_map(form).ok_or_else(refusal)
    }
}

pub(super) fn metadata_only(stored: &Stored) -> Arc<Stored> {
    let partial = json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": stored.value["metadata"]});
    Stored::new(partial, stored.entries.clone())
}

impl Call {
    pub(super) async fn reply_with(&self, code: u16, stored: &Arc<Stored>) -> Result<Response<Body>> {
        Ok(reply(code, self.render(stored).await?))
    }

    pub(super) async fn render(&self, stored: &Arc<Stored>) -> Result<Bytes> {
        let shown = self.sandbox.present(stored, &self.endpoint).await?;
        Ok(match self.form {
            Form::Whole => shown.json().clone(),
            Form::Metadata => metadata_only(&shown).json().clone(),
            Form::Table => {
                let metadata = json!({"resourceVersion": shown.value["metadata"]["resourceVersion"]});
                table::render(self, &[shown], metadata).to_string().into()
            }
        })
    }

    /// The API version and kind of what this call yields.
    pub(super) fn rendered_type(&self) -> (&str, &str) {
        match self.form {
            Form::Metadata => ("meta.k8s.io/v1", "PartialObjectMetadata"),
            _ => (self.endpoint.api_version(), &self.endpoint.resource.kind),
        }
    }

    pub(super) async fn reply_with_list(
        &self,
        items: &[Arc<Stored>],
        metadata: Value,
    ) -> Result<Response<Body>> {
        if self.form == Form::Table {
            let mut shown = Vec::new();
            for stored in items {
                shown.push(self.sandbox.present(stored, &self.endpoint).await?);
            }
            return Ok(reply(200, table::render(self, &shown, metadata).to_string()));
        }
        let (api_version, kind) = self.rendered_type();
        let (api_version, kind) = (json!(api_version), json!(format!("{kind}List")));
        let mut body =
            format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},"items":["#)
                .into_bytes();
        for (index, stored) in items.iter().enumerate() {
            body.extend((index > 0).then_some(b','));
            body.extend_from_slice(&self.render(stored).await?);
        }
        body.extend_from_slice(b"]}");
        Ok(reply(200, body))
    }
}
