//! Single values. A quantity or a duration must read back as it is printed.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use berth_api::{GoDuration, Quantity, annotations};

use crate::Target;

pub(crate) const QUANTITY: Target = Target {
    name: "quantity",
    seeds: || ["2", "500m", "1.5Gi", "-1e6", "+.5E-3", "7Ei", "100n"].map(String::from).into(),
    accepts: reads_back::<Quantity>,
};

pub(crate) const DURATION: Target = Target {
    name: "duration",
    seeds: || ["0", "1h30m", "-1.5s", "250ms3µs", "2562047h47m16.854775807s"].map(String::from).into(),
    accepts: reads_back::<GoDuration>,
};

/// The text is given to one setting of each form.
pub(crate) const ANNOTATION: Target = Target {
    name: "annotation",
    seeds: || {
        let window = "{from: 2027-03-01T08:00:00Z, until: 2027-03-01T18:00:00Z, flavor: a, resources: {cpu: 8}, localQueue: a/b}";
        let forms = [
            "true",
            "12",
            "1h30m",
            "step: 10, every: 1h, max: 100",
            "cpu: 64\nmemory: 1Ti\n",
            r#"{"cpu": "500m"}"#,
        ];
        forms.map(String::from).into_iter().chain([format!("[{window}]")]).collect()
    },
    accepts: |input| {
        let keys = ["backfill", "max-running-jobs", "min-runtime", "aging", "budget-per-day", "reservations"];
        let all = keys.map(|key| (format!("berth/{key}").into(), String::from_utf8_lossy(input).into()));
        let (_, faults) = annotations::read("ClusterQueue", &all.into());
        assert!(
            faults.iter().all(|fault| fault.path.as_str().contains("berth/")),
            "a fault names its annotation"
        );
        faults.len() < keys.len()
    },
};

fn reads_back<T: FromStr + Display + Debug + PartialEq>(input: &[u8]) -> bool {
    let Ok(value) = String::from_utf8_lossy(input).parse::<T>() else { return false };
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}
