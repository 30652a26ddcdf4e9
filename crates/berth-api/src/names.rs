//! Kubernetes' rules for names. Each check returns the cause of a refusal.

pub(crate) fn at_most(text: &str, max_bytes: usize) -> Result<(), String> {
    if text.len() > max_bytes { Err(format!("must be no more than {max_bytes} characters")) } else { Ok(()) }
}

fn require(holds: bool, cause: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(cause.to_owned()) }
}

/// Returns true if the text starts and ends with an `edge` byte, and has only those and `inner` between.
fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_dns_word(text: &str) -> bool {
    is_word(text, |byte| byte.is_ascii_lowercase() || byte.is_ascii_digit(), b"-")
}

fn is_label_word(text: &str) -> bool {
    is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// An RFC 1123 label, as namespaces and pod sets are named.
pub fn dns_label(text: &str) -> Result<(), String> {
    at_most(text, 63)?;
    require(
        is_dns_word(text),
        "a lowercase RFC 1123 label has only a-z, 0-9 and '-', and starts and ends with a letter or digit",
    )
}

/// An RFC 1035 label, as Services are named.
pub fn dns_1035_label(text: &str) -> Result<(), String> {
    at_most(text, 63)?;
    require(
        is_dns_word(text) && text.starts_with(|first: char| first.is_ascii_lowercase()),
        "a DNS-1035 label has only a-z, 0-9 and '-', starts with a letter, and ends with a letter or digit",
    )
}

/// An RFC 1123 subdomain, as most objects are named.
pub fn dns_subdomain(text: &str) -> Result<(), String> {
    at_most(text, 253)?;
    require(
        text.split('.').all(is_dns_word),
        "a lowercase RFC 1123 subdomain has only a-z, 0-9, '-' and '.', \
         and each part starts and ends with a letter or digit",
    )
}

/// A label key or resource name: a name with an optional `subdomain/` prefix.
pub fn qualified_name(text: &str) -> Result<(), String> {
    let name = match text.split_once('/') {
        Some((prefix, name)) => {
            dns_subdomain(prefix).map_err(|cause| format!("prefix part: {cause}"))?;
            name
        }
        None => text,
    };
    require(!name.is_empty(), "name part must be non-empty")?;
    at_most(name, 63).map_err(|cause| format!("name part {cause}"))?;
    require(
        is_label_word(name),
        "name part must have only letters, digits, '-', '_' and '.', and start and end with a letter or digit",
    )
}

/// A label's value, which may be empty.
pub fn label_value(text: &str) -> Result<(), String> {
    at_most(text, 63)?;
    require(
        text.is_empty() || is_label_word(text),
        "a valid label is empty, or has only letters, digits, '-', '_' and '.', \
         and starts and ends with a letter or digit",
    )
}

/// A subdomain, a slash and a URL path, such as `example.com/gate`.
pub fn domain_prefixed_path(text: &str) -> Result<(), String> {
    let (domain, path) = text
        .split_once('/')
        .filter(|(domain, path)| !domain.is_empty() && !path.is_empty())
        .ok_or("must be a domain-prefixed path, such as \"example.com/name\"")?;
    dns_subdomain(domain)?;
    require(
        path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~%!$&'()*+,;=:".contains(&byte)),
        "the part after the domain must be a URL path",
    )
}
