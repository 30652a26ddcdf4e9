//! The names that Kueue gives to requests and templates, so that each manager finds the other's.

use berth_api::SmolStr;
use berth_api::resource::Key;
use berth_api::v1beta2::AdmissionCheckState;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

pub(super) fn request(workload: &Key, check: &str, attempt: i32) -> SmolStr {
    fitted(format!("{}-{check}-{attempt}", workload.name()))
}

pub(super) fn template(request: &str, pod_set: &str) -> SmolStr {
    fitted(format!("ppt-{request}-{pod_set}"))
}

pub(super) fn next_attempt(check: &AdmissionCheckState) -> i32 {
    check.retry_count.unwrap_or(0).saturating_add(1)
}

/// Returns which attempt at the check the request of this name is, if any.
pub(crate) fn attempt(name: &str, workload: &Key, check: &AdmissionCheckState) -> Option<i32> {
    // A name that was cut has lost its number.
    let written = name.rsplit('-').next().and_then(|number| number.parse().ok());
    let mut candidates = written.into_iter().chain([next_attempt(check)]);
    candidates.find(|attempt| request(workload, &check.name, *attempt) == name)
}

pub(super) fn hash(text: &str) -> String {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes());
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn fitted(name: String) -> SmolStr {
    const LONGEST_STEM: usize = 247;
    if name.len() <= LONGEST_STEM {
        return name.into();
    }
    // A dot before the dash would not be a valid name.
    let stem = name[..name.floor_char_boundary(LONGEST_STEM)].trim_end_matches('.');
    format!("{stem}-{}", &hash(&name)[..5]).into()
}

#[cfg(test)]
mod tests {
    use berth_api::names::dns_subdomain;

    use super::*;

    fn check(name: &str, retries: i32) -> AdmissionCheckState {
        AdmissionCheckState { name: name.into(), retry_count: Some(retries), ..Default::default() }
    }

    #[test]
    fn a_request_is_known_by_its_check_and_attempt() {
        let workload = Key::new("team", "train");
        assert_eq!(template(&request(&workload, "nodes", 2), "main"), "ppt-train-nodes-2-main");
        assert_eq!(attempt("train-nodes-7", &workload, &check("nodes", 0)), Some(7));
        assert_eq!(attempt("train-nodes-7-1", &workload, &check("nodes", 0)), None);
    }

    #[test]
    fn the_longest_names_stay_valid_and_apart() {
        let workload = Key::new("team", &format!("{}.{}", "a".repeat(246), "b".repeat(6)));
        let [first, second] = [1, 2].map(|attempt| request(&workload, "nodes", attempt));
        assert_ne!(template(&first, "main"), template(&second, "main"));
        assert_eq!([dns_subdomain(&first), dns_subdomain(&template(&first, "main"))], [Ok(()), Ok(())]);
        assert_eq!(
            [&first, &second].map(|name| attempt(name, &workload, &check("nodes", 1))),
            [None, Some(2)]
        );
    }
}
