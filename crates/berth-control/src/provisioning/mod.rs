//! The admission check that asks an autoscaler for nodes. `docs/admission-checks.md` describes it.
//!
//! For each such check on a Workload that holds quota:
//!
//! ```text
//! Workload + config ──order──▶ PodTemplates, then a ProvisioningRequest ──verdict──▶ the check's state
//! ```

mod activity;
mod making;
mod names;
mod objects;
mod order;
mod plan;
mod verdict;

use berth_api::resource::Resource;
pub(crate) use objects::Provisions;

use crate::source::Source;

/// The collections that the check needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Provisioning {
    Config,
    Request,
    Template,
    /// Never listed: it is the check's own turn to write for a Workload. So a request that keeps being
    /// refused holds up nothing else that the Workload needs.
    Turn,
}

const CONFIG: Source = Source::Provisioning(Provisioning::Config);
const REQUEST: Source = Source::Provisioning(Provisioning::Request);
const TEMPLATE: Source = Source::Provisioning(Provisioning::Template);
pub(crate) const TURN: Source = Source::Provisioning(Provisioning::Turn);
pub(crate) const SOURCES: [Source; 3] = [CONFIG, REQUEST, TEMPLATE];

/// On a request and its templates: the digest of the order that they were made for.
const ORDER_ANNOTATION: &str = "berth/order";

impl Provisioning {
    pub(crate) fn resource(self) -> Resource {
        match self {
            Self::Config => berth_api::Kind::ProvisioningRequestConfig.resource(),
            Self::Request => {
                Resource::of("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")
            }
            Self::Template => Resource::of("v1", "PodTemplate", "podtemplates"),
            Self::Turn => Source::Workload.resource(),
        }
    }
}
