use berth_api::{GoDuration, Quantity, QuantityError, Time};
use rand::RngExt;
use serde_json::{from_value, json};

use crate::seeded;

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn quantities_print_canonically() {
    let cases = "0=0 -0=0 0Gi=0 +1=1 1000=1k 1024=1024 1.5=1500m 0.1m=100u 1000m=1 12e6=12e6 1E3=1e3 1e4=10e3 \
                 1e0=1 1e-1=100e-3 1E=1E 1000E=1000E 1024Ki=1Mi 1.5Gi=1536Mi 0.5Ki=512 1.1Ki=1126400m -2Gi=-2Gi \
                 1025Ki=1025Ki .5=500m 5.=5 007=7 0.0000000001=1n -0.0000000001=-1n 1.0000000001=1000000001n \
                 8Ei=9223372036854775807 0.0000000000001Ki=1n 0.000000000001Ki=2n";
    for (text, canonical) in cases.split(' ').filter_map(|case| case.split_once('=')) {
        assert_eq!(quantity(text).to_string(), canonical, "{text}");
    }
    assert_eq!(Quantity::from_units_binary(3 << 30).to_string(), "3Gi");
    assert_eq!(Quantity::from_units_binary(1000).to_string(), "1k");
    assert_eq!(Quantity::from_units_binary(2000).to_string(), "2000");
}

#[test]
fn malformed_quantities_are_refused() {
    for text in [
        "",
        "1K",
        "1ki",
        "1 Gi",
        "1e",
        "1e1.5",
        "1.1.1",
        "--1",
        "0x10",
        "1Gi1",
        "１",
        "1e99999999999999999999",
    ] {
        assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed(text.into())));
    }
    assert_eq!("1".repeat(5000).parse::<Quantity>(), Err(QuantityError::TooLong));
}

#[test]
fn extreme_quantities_are_exact_or_saturate() {
    assert_eq!(quantity("1E").milli_ceil(), 10_i128.pow(21));
    assert_eq!(quantity("9223372036854775809").units_ceil(), (1 << 63) + 1);
    assert_eq!(quantity("1e9223372036854775807").nanos(), i128::MAX);
    assert_eq!(quantity("1e-9223372036854775808").nanos(), 1);
    assert_eq!(quantity("0e2000000000"), Quantity::ZERO);
    assert_eq!(quantity("1e29").saturating_add(quantity("1e29")).nanos(), i128::MAX);
    assert_eq!(quantity("-1e20").saturating_mul(quantity("1e20")).nanos(), -i128::MAX);
    assert_eq!(quantity("1e27").saturating_mul(quantity("0.5")), quantity("5e26"));
    assert_eq!(quantity("1n").saturating_mul(quantity("1n")), quantity("1n"));
    assert_eq!((quantity("1001u").milli_ceil(), quantity("-1m").units_ceil()), (2, -1));
}

#[test]
fn quantities_read_from_numbers_and_compare_by_value() {
    for (value, text) in
        [(json!(2), "2000m"), (json!(0.1), "100m"), (json!(" 1Ki "), "1024"), (json!(null), "0")]
    {
        assert_eq!(from_value::<Quantity>(value).unwrap(), quantity(text));
    }
    assert!(from_value::<Quantity>(json!(true)).is_err());
    assert!(quantity("1G") < quantity("1Gi"));
    assert_eq!(
        std::collections::HashSet::from([quantity("1Ki"), quantity("1024"), quantity("1.024e3")]).len(),
        1
    );
    assert_eq!(Quantity::ZERO.saturating_add(quantity("1Gi")).to_string(), "1Gi");
    assert_eq!(quantity("1500m").to_f64(), 1.5);
}

#[test]
fn quantities_agree_with_integer_arithmetic() {
    let scales: [(&str, i128); 7] = [
        ("n", 1),
        ("m", 1_000_000),
        ("", 10_i128.pow(9)),
        ("e-2", 10_i128.pow(7)),
        ("T", 10_i128.pow(21)),
        ("Ki", 1_000_000_000 << 10),
        ("Gi", 1_000_000_000 << 30),
    ];
    let mut random = seeded(1);
    for _ in 0..5000 {
        let (digits, places) = (random.random_range(0..1_000_000_000_i128), random.random_range(1..14_u32));
        let ((suffix, nanos), point) = (scales[random.random_range(0..scales.len())], 10_i128.pow(places));
        let text = format!("{}.{:02$}{suffix}", digits / point, digits % point, places as usize);
        let parsed = quantity(&text);
        assert_eq!(parsed.nanos(), (digits * nanos + point - 1) / point, "{text}");
        assert_eq!(quantity(&parsed.to_string()), parsed, "{text}");

        let [a, b] = [(); 2].map(|()| i128::from(random.random::<i64>() >> random.random_range(0..64)));
        assert_eq!(
            Quantity::from_milli(a).saturating_mul(Quantity::from_nanos(b >> 4)).nanos().abs(),
            ((a * (b >> 4)).abs() + 999) / 1000
        );
        let wide = random.random::<i128>() >> random.random_range(0..128);
        for made in [
            Quantity::from_nanos(wide),
            Quantity::from_units_binary(wide),
            Quantity::from_units_binary(a << 20),
        ] {
            assert_eq!(quantity(&made.to_string()), made);
        }
    }
}

#[test]
fn durations_read_and_print_as_in_go() {
    let cases = "0=0s 90s=1m30s 1h=1h0m0s 1.5h=1h30m0s -1m=-1m0s +5ms=5ms 1500us=1.5ms 1\u{3bc}s=1\u{b5}s .5s=500ms 1.s=1s \
                 1h1ns=1h0m0.000000001s 0.9ns=0s 1s1h=1h0m1s -9223372036854775808ns=-2562047h47m16.854775808s";
    for (text, printed) in cases.split(' ').filter_map(|case| case.split_once('=')) {
        assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), printed, "{text}");
    }
    for text in ["", "5", "s", ".s", "-", "1d", "1 s", "1s1", "9223372036854775808ns", "3000000h"] {
        assert!(text.parse::<GoDuration>().is_err(), "{text}");
    }
    assert_eq!(GoDuration::from_nanos(-5).as_std(), std::time::Duration::ZERO);
}

#[test]
fn durations_survive_a_round_trip() {
    let mut random = seeded(2);
    for _ in 0..5000 {
        let duration = GoDuration::from_nanos(random.random::<i64>() >> random.random_range(0..64));
        assert_eq!(from_value::<GoDuration>(json!(duration)).unwrap(), duration);
    }
}

#[test]
fn times_are_written_in_whole_seconds_of_utc() {
    for (given, written) in [
        ("2026-01-02T03:04:05.9+01:00", "2026-01-02T02:04:05Z"),
        ("1969-12-31T23:59:59.5Z", "1969-12-31T23:59:59Z"),
    ] {
        assert_eq!(json!(from_value::<Time>(json!(given)).unwrap()), written);
    }
    assert!(from_value::<Time>(json!("yesterday")).is_err());
}
