//! The server's checks of a new object, without a server.

use std::sync::Arc;

use serde_json::Value;

use crate::error::Problems;
use crate::json::Path;
use crate::names::{NameRule, check_metadata};
use crate::schema::Schema;
use crate::schema::custom::Compiler;
use crate::schema::decode::decode;
use crate::schema::validate::validate;

/// The default one checks only the metadata.
#[derive(Default)]
pub struct Validator(Option<Arc<Schema>>);

impl Validator {
    /// Takes the `openAPIV3Schema` of a definition that a server would accept.
    pub fn new(schema: &Value) -> Self {
        Self(Some(Compiler::new(&mut Problems::default()).resource(schema, &Path::Root)))
    }

    /// Returns each reason to refuse it, after its field. A server drops the status of a new object unread.
    pub fn faults(&self, object: &Value) -> Vec<String> {
        let mut problems = Problems::default();
        check_metadata(object, None, NameRule::Subdomain, &mut problems);
        if let Some(schema) = &self.0 {
            let mut object = object.clone();
            object.as_object_mut().and_then(|fields| fields.remove("status"));
            decode(schema, &mut object);
            validate(schema, &object, None, &mut problems);
        }
        problems.into_messages()
    }
}
