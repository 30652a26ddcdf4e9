//! Field paths and errors, printed as Kubernetes prints them.

use std::fmt;

use serde::Serialize;

/// A rejected value is quoted only up to this length.
const MAX_QUOTED_BYTES: usize = 512;

/// Where a field is, such as `spec.podSets[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Path(String);

impl Path {
    pub fn root(name: &str) -> Self {
        Self(name.to_owned())
    }

    #[must_use]
    pub fn child(&self, name: &str) -> Self {
        if self.0.is_empty() { Self::root(name) } else { Self([&self.0, ".", name].concat()) }
    }

    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        Self(format!("{self}[{index}]"))
    }

    /// An entry of a map. Control characters in the key are escaped.
    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        Self(format!("{self}[{}]", key.escape_debug()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&Path> for Path {
    fn from(path: &Path) -> Self {
        path.clone()
    }
}

impl From<&str> for Path {
    fn from(path: &str) -> Self {
        Self::root(path)
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The sort of fault in a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    Invalid,
    Required,
    Forbidden,
    Duplicate,
    NotFound,
    NotSupported,
    TooLong,
    TooMany,
}

impl ErrorKind {
    /// The `reason` of a cause in a Kubernetes `Status`.
    pub fn reason(self) -> &'static str {
        self.words().0
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Invalid => ("FieldValueInvalid", "Invalid value"),
            Self::Required => ("FieldValueRequired", "Required value"),
            Self::Forbidden => ("FieldValueForbidden", "Forbidden"),
            Self::Duplicate => ("FieldValueDuplicate", "Duplicate value"),
            Self::NotFound => ("FieldValueNotFound", "Not found"),
            Self::NotSupported => ("FieldValueNotSupported", "Unsupported value"),
            Self::TooLong => ("FieldValueTooLong", "Too long"),
            Self::TooMany => ("FieldValueTooMany", "Too many"),
        }
    }
}

/// What is wrong with one field. Prints as `path: Invalid value: "x": cause`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldError {
    pub path: Path,
    pub kind: ErrorKind,
    /// The rejected value, as JSON.
    pub value: Option<String>,
    pub cause: String,
}

impl FieldError {
    fn new(path: impl Into<Path>, kind: ErrorKind, value: Option<String>, cause: impl Into<String>) -> Self {
        Self { path: path.into(), kind, value, cause: cause.into() }
    }

    pub fn invalid(path: impl Into<Path>, value: impl Serialize, cause: impl Into<String>) -> Self {
        Self::new(path, ErrorKind::Invalid, quote(value), cause)
    }

    /// An invalid field whose value the cause already describes.
    pub fn malformed(path: impl Into<Path>, cause: impl Into<String>) -> Self {
        Self::new(path, ErrorKind::Invalid, None, cause)
    }

    pub fn required(path: impl Into<Path>, cause: impl Into<String>) -> Self {
        Self::new(path, ErrorKind::Required, None, cause)
    }

    pub fn forbidden(path: impl Into<Path>, cause: impl Into<String>) -> Self {
        Self::new(path, ErrorKind::Forbidden, None, cause)
    }

    pub fn duplicate(path: impl Into<Path>, value: impl Serialize) -> Self {
        Self::new(path, ErrorKind::Duplicate, quote(value), "")
    }

    pub fn not_found(path: impl Into<Path>, value: impl Serialize) -> Self {
        Self::new(path, ErrorKind::NotFound, quote(value), "")
    }

    pub fn not_supported(
        path: impl Into<Path>,
        value: impl Serialize,
        supported: &[impl AsRef<str>],
    ) -> Self {
        let supported: Vec<_> = supported.iter().filter_map(|value| quote(value.as_ref())).collect();
        let cause = if supported.is_empty() {
            String::new()
        } else {
            format!("supported values: {}", supported.join(", "))
        };
        Self::new(path, ErrorKind::NotSupported, quote(value), cause)
    }

    pub fn too_long(path: impl Into<Path>, max_bytes: usize) -> Self {
        Self::new(path, ErrorKind::TooLong, None, format!("may not be more than {max_bytes} bytes"))
    }

    pub fn too_many(path: impl Into<Path>, count: usize, max_count: usize) -> Self {
        Self::new(path, ErrorKind::TooMany, quote(count), format!("must have at most {max_count} items"))
    }

    pub fn immutable(path: impl Into<Path>, new_value: impl Serialize) -> Self {
        Self::invalid(path, new_value, "field is immutable")
    }

    /// The message without its path.
    pub fn body(&self) -> String {
        let parts = [self.kind.words().1, self.value.as_deref().unwrap_or_default(), &self.cause];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
    }
}

fn quote(value: impl Serialize) -> Option<String> {
    let mut text = serde_json::to_string(&value).ok()?;
    if text.len() > MAX_QUOTED_BYTES {
        text.truncate(text.floor_char_boundary(MAX_QUOTED_BYTES));
        text.push_str("...");
    }
    Some(text)
}

impl fmt::Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.path.0.is_empty() {
            write!(formatter, "{}: ", self.path)?;
        }
        formatter.write_str(&self.body())
    }
}

impl std::error::Error for FieldError {}

/// Several errors in one message: `[first, second]`, or just the error if there is one.
pub fn summarize(errors: &[FieldError]) -> String {
    const MAX_LISTED: usize = 50;
    if let [only] = errors {
        return only.to_string();
    }
    let mut parts: Vec<_> = errors.iter().take(MAX_LISTED).map(ToString::to_string).collect();
    if errors.len() > MAX_LISTED {
        parts.push(format!("and {} more", errors.len() - MAX_LISTED));
    }
    format!("[{}]", parts.join(", "))
}
