//! Reads users' manifest files, as YAML or JSON, and writes YAML.

use std::fmt;
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::field::{FieldError, Path};

/// The largest file that is read.
pub const MAX_BYTES: usize = 1 << 30;
/// The deepest nesting of objects and lists.
pub const MAX_DEPTH: usize = 64;
/// How much YAML aliases may add to a file of any size, in the units of [`weight`].
const ALIAS_ALLOWANCE: usize = 1_000_000;
/// How many merge keys aliases may repeat in a file of any size.
const MERGE_ALLOWANCE: usize = 2000;
const BYTES_PER_WEIGHT: usize = 16;

/// A file that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DocumentError {
    #[error("the file is larger than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("line {line}: the text is not UTF-8, or UTF-16 with a byte order mark")]
    Encoding { line: usize },
    /// The cause includes the line, where there is one.
    #[error("document {document}: {cause}")]
    Malformed { document: usize, cause: String },
}

/// A document's number, and what is wrong with it.
type Fault = (usize, String);

/// Returns every object in a file, with the number of its document.
///
/// Documents count from 1, and empty ones are not counted. A `List` gives its items.
pub fn read(bytes: &[u8]) -> Result<Vec<(usize, Value)>, DocumentError> {
    let mut objects = Vec::new();
    for (number, document) in (1..).zip(read_values(bytes)?) {
        flatten(document, &Path::default(), &mut |object| objects.push((number, object)))
            .map_err(|cause| DocumentError::Malformed { document: number, cause })?;
    }
    Ok(objects)
}

/// Returns each document that is not empty, whatever it holds.
pub fn read_values(bytes: &[u8]) -> Result<Vec<Value>, DocumentError> {
    parse(&to_text(bytes)?).map_err(|(document, cause)| DocumentError::Malformed { document, cause })
}

/// Reads a typed value. The error names the field.
pub fn decode<'de, T: Deserialize<'de>>(value: &'de Value) -> Result<T, FieldError> {
    decode_at(value, &Path::default())
}

/// Like [`decode`], for a value found at `path` in something larger.
pub fn decode_at<'de, T: Deserialize<'de>>(value: &'de Value, path: &Path) -> Result<T, FieldError> {
    // Tracking the path costs an allocation for each key, so it waits until there is an error.
    T::deserialize(value).or_else(|_| decode_tracked(value, path))
}

pub(crate) fn decode_tracked<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
    base: &Path,
) -> Result<T, FieldError> {
    use serde_path_to_error::Segment;
    serde_path_to_error::deserialize(deserializer).map_err(|error| {
        let path = error.path().iter().fold(base.clone(), |path, segment| match segment {
            Segment::Seq { index } => path.index(*index),
            Segment::Map { key } => path.child(&key.escape_debug().to_string()),
            Segment::Enum { .. } | Segment::Unknown => path,
        });
        FieldError::malformed(path, error.inner().to_string())
    })
}

/// Removes a field. Gives `null` if there is none, or if `object` is not an object.
pub(crate) fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|fields| fields.remove(key)).unwrap_or_default()
}

/// Writes one YAML document for each value, separated by `---`.
pub fn to_yaml(values: &[Value]) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // Folded text gains or loses line breaks in some readers.
    options.prefer_block_scalars = false;
    serde_saphyr::to_string_multiple_with_options(values, options)
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, to UTF-8 without the mark. Every file reader goes through this.
///
/// Bytes that are not valid UTF-8 pass unchanged, so that the caller can name their line.
pub fn text_reader(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Returns the text of a whole file, as [`text_reader`] decodes it.
pub fn to_text(bytes: &[u8]) -> Result<String, DocumentError> {
    if bytes.len() > MAX_BYTES {
        return Err(DocumentError::TooLarge);
    }
    let mut text = Vec::with_capacity(bytes.len());
    text_reader(bytes).read_to_end(&mut text).expect("reading from memory cannot fail");
    String::from_utf8(text).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        DocumentError::Encoding { line: valid.split(|byte| *byte == b'\n').count() }
    })
}

fn parse(text: &str) -> Result<Vec<Value>, Fault> {
    if !text.trim_start().starts_with('{') {
        return parse_yaml(text);
    }
    // A brace may also open flow-style YAML. If neither reads, blame the one that got further.
    parse_json(text)
        .or_else(|json| parse_yaml(text).map_err(|yaml| if yaml.0 > json.0 { yaml } else { json }))
}

fn parse_json(text: &str) -> Result<Vec<Value>, Fault> {
    let documents = (1..).zip(serde_json::Deserializer::from_str(text).into_iter::<Document>());
    documents.map(|(number, read)| read.map(|it| it.0).map_err(|error| (number, error.to_string()))).collect()
}

fn parse_yaml(text: &str) -> Result<Vec<Value>, Fault> {
    let mut allowance = 2 * text.len() + ALIAS_ALLOWANCE;
    let mut input = text.as_bytes();
    let mut values = Vec::new();
    for (number, read) in (1..).zip(serde_saphyr::read_with_options(&mut input, yaml_options(allowance))) {
        let Document(value) = read.map_err(|error| {
            (number, error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        // The parser's own limits start afresh with each document.
        allowance = allowance
            .checked_sub(weight(&value))
            .ok_or_else(|| (number, "aliases expand to far more than the file's size".to_owned()))?;
        values.push(value);
    }
    Ok(values)
}

fn yaml_options(allowance: usize) -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_reader_input_bytes = None;
    budget.max_documents = usize::MAX;
    budget.max_depth = MAX_DEPTH + 1;
    budget.max_events = 2 * allowance;
    budget.max_nodes = allowance;
    budget.max_aliases = allowance;
    budget.max_anchors = allowance;
    // A mapping that merges merged ones costs far more than its events.
    budget.max_merge_keys = (allowance - ALIAS_ALLOWANCE) / 8 + MERGE_ALLOWANCE;
    budget.max_total_scalar_bytes = allowance.saturating_mul(BYTES_PER_WEIGHT);
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = allowance;
    options.legacy_octal_numbers = true;
    // This passes a repeated key on to `Node`, which gives its path and the line of its mapping.
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options.emit_comments = false;
    options.with_snippet = false;
    options
}

/// Returns a number that is roughly proportional to the memory that a value takes.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_WEIGHT,
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| key.len() / BYTES_PER_WEIGHT + weight(value)).sum()
        }
        _ => 0,
    }
}

fn flatten(mut value: Value, path: &Path, emit: &mut impl FnMut(Value)) -> Result<(), String> {
    let fault = |path: &Path, cause| FieldError::malformed(path, cause).to_string();
    if !value.is_object() {
        return Err(fault(path, "expected an object with an apiVersion and a kind"));
    }
    // A custom kind may end in "List" too, but then it has no items.
    let item_kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || value.get("items").is_some()) else {
        emit(value);
        return Ok(());
    };
    let items = match value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err(fault(&path.child("items"), "expected a list")),
    };
    for (index, mut item) in items.into_iter().enumerate() {
        if let Some(fields) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
            fields.entry("kind").or_insert_with(|| item_kind.as_str().into());
            fields.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
        }
        flatten(item, &path.child("items").index(index), emit)?;
    }
    Ok(())
}

/// A value with no repeated key and no excessive nesting.
struct Document(Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Node { parent: None, depth: 0 }.deserialize(deserializer).map(Self)
    }
}

/// The place of the value that is being read.
#[derive(Clone, Copy)]
struct Node<'a> {
    parent: Option<(&'a Node<'a>, Step<'a>)>,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

impl<'a> Node<'a> {
    fn below(&'a self, step: Step<'a>) -> Self {
        Self { parent: Some((self, step)), depth: self.depth + 1 }
    }

    fn path(&self) -> Path {
        match self.parent {
            None => Path::default(),
            Some((parent, Step::Key(key))) => parent.path().child(key),
            Some((parent, Step::Index(index))) => parent.path().index(index),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.depth > MAX_DEPTH {
            return Err(de::Error::custom(format_args!("nesting is deeper than the limit of {MAX_DEPTH}")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($type:ty),)*) => {$(
        fn $method<E: de::Error>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a value that JSON can hold")
    }

    visit_scalars! {
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_str(&str),
        visit_string(String),
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        // kubectl turns `2.0` and `1e3` into integers, so that they fit integer fields.
        let whole = number.fract() == 0.0;
        let integer = whole.then(|| number.to_string().parse::<i64>().ok()).flatten();
        Ok(integer.map_or_else(|| number.into(), Value::from))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.below(Step::Index(items.len())))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = access.next_key::<String>()? {
            let node = self.below(Step::Key(&key));
            if fields.contains_key(&key) {
                return Err(de::Error::custom(format_args!("duplicate key {:?}", node.path().as_str())));
            }
            let value = access.next_value_seed(node)?;
            fields.insert(key, value);
        }
        Ok(fields.into())
    }
}
