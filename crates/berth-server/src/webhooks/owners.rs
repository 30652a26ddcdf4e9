//! Finds the owners above an object, and whether the Workload of one of them covers it.

use berth_api::field::FieldError;
use berth_api::meta::ObjectMeta;
use berth_api::resource::{Key, Resource};
use berth_control::{Failure, Request, Verb};
use berth_jobs::{Ancestry, Owner, ancestry};
use serde_json::Value;

use super::Webhooks;
use super::review::Denial;

/// The owners from an object up to the job whose Workload covers it.
pub(super) struct OwnerChain {
    /// The kinds of the owners below that job, from the object's controller upwards.
    pub(super) between: Vec<Resource>,
    pub(super) top: Resource,
    pub(super) top_uid: berth_api::SmolStr,
}

impl Webhooks {
    /// Returns `None` if no queued job is above the object.
    pub(super) async fn owner_chain(
        &self,
        metadata: &ObjectMeta,
        namespace: &str,
    ) -> Result<Option<OwnerChain>, Denial> {
        let (mut chain, mut resources) = (Vec::<Owner>::new(), Vec::new());
        let kinds = self.manager.view().kinds();
        loop {
            match ancestry(metadata.controller(), &chain, &kinds) {
                Ancestry::TopLevel => return Ok(None),
                Ancestry::ManagedBy(top_uid) => {
                    resources.truncate(chain.iter().take_while(|owner| *owner.uid() != top_uid).count() + 1);
                    return Ok(resources.pop().map(|top| OwnerChain { between: resources, top, top_uid }));
                }
                Ancestry::TooDeep => {
                    let cause = "there are more than 10 levels of owners, or they form a cycle";
                    return Err(FieldError::forbidden("metadata.ownerReferences", cause).into());
                }
                Ancestry::Needs { resource, name } => {
                    let verb = if kinds.may_ignore(&resource) { Verb::Get } else { Verb::GetMetadata };
                    let owner = self.read(verb, &resource, &Key::new(namespace, &name)).await?;
                    // Such an object comes this far only with `SkipAncestorCheckForDeletedWorkloads` off.
                    if owner.is_none() && metadata.deletion_timestamp.is_some() {
                        let cause = format!("its owner, {} {name:?}, does not exist", resource.kind);
                        return Err(FieldError::forbidden("metadata.ownerReferences", cause).into());
                    }
                    chain.push(owner.map(|owner| Owner::read(&owner, &kinds)).unwrap_or_default());
                    resources.push(resource);
                }
            }
        }
    }

    pub(super) async fn read(
        &self,
        verb: Verb,
        resource: &Resource,
        key: &Key,
    ) -> Result<Option<Value>, Denial> {
        match self.client.call_json(&Request::new(verb, resource, key, Value::Null)).await {
            Ok(object) => Ok(Some(object)),
            Err(Failure::Gone) => Ok(None),
            Err(failure) => Err(Denial::undecided(format!("cannot read {} {key}: {failure}", resource.kind))),
        }
    }
}
