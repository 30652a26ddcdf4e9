//! The Kubernetes types that the group's kinds embed.

use crate::record::{choice, record};
use crate::schema::Rule::{MaxLength, Minimum, Pattern};
use crate::schema::{NON_EMPTY, QUALIFIED};
pub use crate::selector::{LabelSelector, LabelSelectorRequirement, validate_labels};
use crate::{Map, SmolStr, Time};

record! {
    /// An object's metadata, without its managed fields. An absent string is empty.
    pub struct ObjectMeta {
        name?: SmolStr,
        generate_name?: SmolStr,
        namespace?: SmolStr,
        uid?: SmolStr,
        resource_version?: SmolStr,
        generation?: i64,
        creation_timestamp?: Option<Time>,
        deletion_timestamp?: Option<Time>,
        labels?: Map<SmolStr>,
        annotations?: Map<SmolStr>,
        finalizers?: Vec<SmolStr>,
        owner_references?: Vec<OwnerReference>,
    }

    /// An object that another depends on.
    pub struct OwnerReference {
        api_version: SmolStr,
        kind: SmolStr,
        name: SmolStr,
        uid: SmolStr,
        controller?: Option<bool>,
        block_owner_deletion?: Option<bool>,
    }

    /// One fact about an object's state.
    pub struct Condition {
        /// Which fact this is.
        kind as "type": SmolStr => [MaxLength(316), QUALIFIED],
        /// Whether it holds.
        status: ConditionStatus,
        /// Why, in one word for programs.
        reason: SmolStr => [NON_EMPTY, MaxLength(1024), Pattern("^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$")],
        /// Why, for people.
        message: SmolStr => [MaxLength(32768)],
        /// When the status last changed.
        last_transition_time: Time,
        /// The generation of the object that was judged.
        observed_generation?: Option<i64> => [Minimum(0)],
    }

    /// Lets pods run on nodes with a matching taint.
    pub struct Toleration {
        /// The taint's key. Empty matches every key.
        key?: SmolStr,
        /// Equal, the default, or Exists.
        operator?: SmolStr,
        /// The taint's value, for Equal.
        value?: SmolStr,
        /// The taint's effect. Empty matches every effect.
        effect?: SmolStr,
        /// How long a NoExecute taint is put up with. Unset is for ever.
        toleration_seconds?: Option<i64>,
    }

    /// Keeps away pods that do not tolerate it.
    pub struct Taint {
        /// What tolerations match on.
        key: SmolStr,
        /// The value that an Equal toleration must have.
        value?: SmolStr,
        /// NoSchedule, PreferNoSchedule or NoExecute.
        effect: SmolStr,
        /// When the taint was put on.
        time_added?: Option<Time>,
    }
}

choice! {
    /// Whether a condition holds.
    pub enum ConditionStatus {
        Unknown,
        True,
        False,
    }
}

impl ObjectMeta {
    /// The owner that is marked as the controller.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}
