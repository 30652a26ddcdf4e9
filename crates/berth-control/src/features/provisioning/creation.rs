//! Makes the request for a reservation's requirements, one write at a time: its templates come first.

use berth_api::meta::OwnerReference;
use berth_api::resource::Resource;
use berth_api::v1beta2::{Admission, AdmissionCheckState};
use berth_api::{SmolStr, keys};
use serde_json::{Value, json};

use super::objects::{Object, ProvisioningState};
use super::requirements::{Group, Requirements};
use super::{REQUIREMENTS_ANNOTATION, names};
use crate::base::{Action, Event, Lane, REQUEST, Source, TEMPLATE, Target, Write};
use crate::owners;
use crate::store::{RuntimeClass, Store, WorkloadEntry};

pub(super) struct NextRequest {
    pub(super) digest: SmolStr,
    pub(super) templates: Vec<Target>,
    /// The error says what is in the way.
    pub(super) step: Result<Write, String>,
}

impl ProvisioningState {
    pub(super) fn next_request(
        &self,
        store: &Store,
        workload: &WorkloadEntry,
        admission: &Admission,
        check: &AdmissionCheckState,
        requirements: &Requirements,
    ) -> NextRequest {
        let name = names::request(&workload.key, &check.name, names::next_attempt(check));
        let template =
            |group: &Group| TEMPLATE.at(&workload.key.sibling(&names::template(&name, &group.first.name)));
        let templates: Vec<_> = requirements.groups.iter().map(template).collect();
        let step = self.next_write(
            store,
            workload,
            admission,
            requirements,
            REQUEST.at(&workload.key.sibling(&name)),
            &templates,
        );
        NextRequest { digest: requirements.digest.clone(), templates, step }
    }

    fn next_write(
        &self,
        store: &Store,
        workload: &WorkloadEntry,
        admission: &Admission,
        requirements: &Requirements,
        request: Target,
        templates: &[Target],
    ) -> Result<Write, String> {
        let objects = &self.objects;
        let is_own =
            |object: &Object| object.controller(Source::Workload).is_some_and(|it| it.uid == workload.uid);
        let delete = |target: &Target| Ok(Write::new(Lane::Create, target.clone(), Action::Delete));
        match objects.get(&request) {
            Some(earlier) if is_own(earlier) && !earlier.deleting => return delete(&request),
            Some(other) => return Err(in_the_way(&request, other)),
            None => {}
        }
        for (group, target) in requirements.groups.iter().zip(templates) {
            let outlived_request = |template: &Object| {
                template.managed
                    && template.controller(REQUEST).is_some_and(|it| it.name == request.key.name())
            };
            match objects.get(target) {
                None => {
                    let template = pod_template(store, workload, admission, group)?;
                    return Ok(create(target.clone(), workload, requirements, json!({"template": template})));
                }
                Some(it) if it.deleting || !(is_own(it) || outlived_request(it)) => {
                    return Err(in_the_way(target, it));
                }
                Some(it) if is_own(it) && it.requirements.as_ref() == Some(&requirements.digest) => {}
                Some(_) => return delete(target),
            }
        }
        let pod_set = |(group, template): (&Group, &Target)| json!({"podTemplateRef": {"name": template.key.name()}, "count": group.count});
        let pod_sets: Vec<_> = requirements.groups.iter().zip(templates).map(pod_set).collect();
        let spec = json!({"provisioningClassName": requirements.class, "parameters": requirements.parameters, "podSets": pod_sets});
        let note = format!("Created ProvisioningRequest: {:?}", request.key.name());
        let write = create(request, workload, requirements, json!({"spec": spec}));
        Ok(write.with(&workload.target(), Event::normal("ProvisioningRequestCreated", note)))
    }
}

/// Returns the group's pods as they will be on their flavors.
fn pod_template(
    store: &Store,
    workload: &WorkloadEntry,
    admission: &Admission,
    group: &Group,
) -> Result<Value, String> {
    let (mut grant, mut template) =
        (owners::grant_for(store, workload, admission, group.first)?, group.template.clone());
    // The rest comes from other checks.
    grant.updates.truncate(1);
    let class = template["spec"]["runtimeClassName"].as_str().and_then(|it| store.runtime_classes().get(it));
    grant.updates.extend(class.map(RuntimeClass::update));
    grant.add_to(&mut template).map_err(|conflict| format!("pod set {}: {conflict}", group.first.name))?;
    if owners::is_provisioned_in_steps(store, workload) {
        // The autoscaler makes no room for a gated pod.
        template["spec"].as_object_mut().map(|spec| spec.remove("schedulingGates"));
    }
    Ok(template)
}

fn in_the_way(target: &Target, object: &Object) -> String {
    let (kind, name) = (target.source.resource().kind, target.key.name());
    match object.deleting {
        true => format!("Waiting for an earlier {kind} {name:?} to be deleted"),
        false => {
            format!("Error creating {kind} {name:?}: one of that name exists, and is not this Workload's")
        }
    }
}

fn create(target: Target, workload: &WorkloadEntry, requirements: &Requirements, mut body: Value) -> Write {
    let owner =
        OwnerReference { block_owner_deletion: Some(true), ..controller(&workload.target(), &workload.uid) };
    body["metadata"] = json!({
        "namespace": target.key.namespace(),
        "name": target.key.name(),
        "labels": {keys::MANAGED_LABEL: "true"},
        "annotations": {REQUIREMENTS_ANNOTATION: requirements.digest},
        "ownerReferences": [owner],
    });
    Write::new(Lane::Create, target, Action::CreateObject(body))
}

pub(super) fn controller(owner: &Target, uid: &SmolStr) -> OwnerReference {
    let (Resource { api_version, kind, .. }, name) = (owner.source.resource(), owner.key.name().into());
    OwnerReference {
        api_version,
        kind,
        name,
        uid: uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
