//! The kinds of kueue.x-k8s.io/v1alpha1. Each is cluster-scoped, and has no effect until its gate is on.

mod preemption;
mod quota;

pub use preemption::*;
pub use quota::*;

use crate::gates::Gate;
use crate::record::{Choice, choice};
use crate::resource::Resource;

/// The `apiVersion` of these kinds.
pub const API_VERSION: &str = "kueue.x-k8s.io/v1alpha1";

choice! {
    pub enum AlphaKind {
        CapacityProvider,
        DynamicQuotaOrchestrator,
        PreemptionConfig,
    }
}

impl AlphaKind {
    pub const ALL: &[Self] = Self::VALUES;

    /// The kind with this exact name.
    pub fn parse(name: &str) -> Option<Self> {
        Self::named(name)
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::CapacityProvider => "capacityproviders",
            Self::DynamicQuotaOrchestrator => "dynamicquotaorchestrators",
            Self::PreemptionConfig => "preemptionconfigs",
        }
    }

    pub fn resource(self) -> Resource {
        Resource::of(API_VERSION, self.as_str(), self.plural())
    }

    pub fn gate(self) -> Gate {
        match self {
            Self::CapacityProvider | Self::DynamicQuotaOrchestrator => Gate::DynamicQuotaOrchestration,
            Self::PreemptionConfig => Gate::ConfigurablePreemptions,
        }
    }
}
