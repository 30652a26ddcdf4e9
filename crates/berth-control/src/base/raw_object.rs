//! An object's JSON, as a watch or a reply brought it.

use berth_api::field::FieldError;
use berth_api::resource::Key;
use berth_api::{SmolStr, WithoutManagedFields, documents};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::source::{Source, Target};
use super::versions::{ObjectVersion, Versions};

/// Enough of an object to tell whether it is news.
#[derive(Deserialize)]
pub(crate) struct Head {
    pub(crate) metadata: HeadMetadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct HeadMetadata {
    namespace: SmolStr,
    name: SmolStr,
    pub(crate) uid: SmolStr,
    resource_version: SmolStr,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    pub(crate) deletion_grace_period_seconds: Option<i64>,
    pub(crate) finalizers: Option<Vec<IgnoredAny>>,
}

impl Head {
    pub(crate) fn read(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }

    pub(crate) fn object_version(&self) -> ObjectVersion {
        ObjectVersion {
            uid: self.metadata.uid.clone(),
            version: self.metadata.resource_version.parse().unwrap_or_default(),
        }
    }
}

/// An object's JSON, with where and which it is.
pub(crate) struct RawObject<'a> {
    pub(crate) target: &'a Target,
    pub(crate) uid: &'a SmolStr,
    pub(crate) json: &'a [u8],
    pub(crate) now: Timestamp,
}

impl RawObject<'_> {
    /// Decodes the object. The slow way is only for finding the field to blame.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, FieldError> {
        serde_json::from_slice(self.json).or_else(|_| documents::decode(&self.value()?))
    }

    pub(crate) fn value(&self) -> Result<Value, FieldError> {
        let read = serde_json::from_slice(self.json).map(|WithoutManagedFields(object)| object);
        read.map_err(|error| FieldError::malformed("object", error.to_string()))
    }

    /// An object whose spec makes no sense still has a status, in which to say so.
    pub(crate) fn decode_or_blame<T: DeserializeOwned>(&self) -> Result<(T, Option<FieldError>), FieldError> {
        self.decode().map(|object| (object, None)).or_else(|fault| {
            let mut value = self.value()?;
            value.as_object_mut().and_then(|fields| fields.remove("spec"));
            Ok((documents::decode(&value)?, Some(fault)))
        })
    }
}

pub(crate) fn report_unreadable(Target { source, key }: &Target, fault: &FieldError) {
    tracing::error!(kind = %source.resource().kind, object = %key, %fault, "cannot read a stored object");
}

pub(crate) fn identify(versions: &Versions, source: Source, json: &[u8]) -> Option<(Key, ObjectVersion)> {
    let head = Head::read(json)
        .inspect_err(
            |error| tracing::error!(kind = %source.resource().kind, %error, "a watch sent no object"),
        )
        .ok()?;
    Some((versions.shared(Key::new(&head.metadata.namespace, &head.metadata.name)), head.object_version()))
}

/// Decodes an object that exists. `None` stands for one that has gone.
pub(crate) fn decoded<T: DeserializeOwned>(raw: Option<&RawObject>) -> Result<Option<T>, FieldError> {
    raw.map(RawObject::decode).transpose()
}
