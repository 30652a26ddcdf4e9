//! Every `berth/` annotation.

pub(super) struct Annotation {
    pub(super) key: &'static str,
    /// Empty for any.
    pub(super) kinds: &'static [&'static str],
    pub(super) form: &'static str,
    /// The error is the cause of a refusal.
    pub(super) read: fn(&str) -> Result<(), String>,
}

impl Annotation {
    pub(super) fn stands_on(&self, kind: &str) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    pub(super) fn misplaced(&self) -> String {
        format!("may only stand on a {}", self.kinds.join(" or "))
    }
}

/// One that Berth writes itself, or that only the sandbox reads.
const fn mark(key: &'static str) -> Annotation {
    Annotation { key, kinds: &[], form: "any text", read: |_| Ok(()) }
}

pub(super) const TABLE: &[Annotation] = &[
    mark("berth/last-good-job-kind"),
    mark("berth/leader"),
    mark("berth/node-selector"),
    mark("berth/order"),
    mark("berth/reservation"),
    mark("berth/sandbox-exit-code"),
    mark("berth/sandbox-runtime"),
];
