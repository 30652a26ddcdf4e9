//! Single values, which must read back as they are printed.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use berth_api::{GoDuration, Quantity};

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

fn reads_back<T: FromStr + Display + Debug + PartialEq>(input: &[u8]) -> bool {
    let Ok(value) = String::from_utf8_lossy(input).parse::<T>() else { return false };
    assert_eq!(value.to_string().parse().ok(), Some(value));
    true
}
