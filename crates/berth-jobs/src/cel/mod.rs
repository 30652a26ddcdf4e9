//! The CEL expressions of descriptions and of device selectors, evaluated within a budget.

mod measures;
mod prepare;
mod selector;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use berth_api::catch_panic;
use berth_api::field::{FieldError, Path};
use kube_cel::cel::extractors::This;
use kube_cel::cel::objects::{Key, Map, OptionalValue};
use kube_cel::cel::{Context, ExecutionError, Value as Cel};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use self::prepare::{CHARGE, DESCRIPTION, Prepared};
pub use self::selector::{Attribute, DeviceFacts, Selector, check_device_selectors};
use crate::json;

/// The most values that one evaluation may handle. Using them all takes some tens of milliseconds.
const BUDGET: usize = 500_000;
const BYTES_PER_VALUE: usize = 16;

thread_local! {
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default();
    context.add_function(CHARGE, charge);
    context.add_function("sum", sum);
    context
});

/// The type that an expression must return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResultType {
    Flag,
    Count,
    Text,
    Quantity,
}

/// The objects that an expression can read.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) job: &'a Value,
    pub(crate) item: &'a Value,
}

impl<'a> From<&'a Value> for Scope<'a> {
    fn from(job: &'a Value) -> Self {
        Self { job, item: &Value::Null }
    }
}

/// An expression is parsed when it is first needed, so that a kind with no jobs costs nothing.
#[derive(Debug)]
pub(crate) struct Expression {
    text: String,
    /// The path of the expression in the description.
    pub(crate) place: Path,
    prepared: OnceLock<Result<Prepared, String>>,
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
            _ => return Err(serde::de::Error::custom("must be a CEL expression; put it in quotes")),
        };
        Ok(Self { text, place: Path::default(), prepared: OnceLock::new() })
    }
}

impl Expression {
    fn prepared(&self) -> Result<&Prepared, FieldError> {
        let prepared = self.prepared.get_or_init(|| Prepared::new(&self.text, &DESCRIPTION));
        prepared.as_ref().map_err(|cause| FieldError::malformed(&self.place, cause))
    }

    /// Finds the errors that do not depend on a job.
    pub(crate) fn check(&self, result_type: ResultType, has_item: bool) -> Result<(), FieldError> {
        let prepared = self.prepared()?;
        if !has_item && prepared.reads.iter().any(|(variable, _)| variable == "item") {
            return Err(FieldError::malformed(
                &self.place,
                "`item` exists only in a pod set that has `each`",
            ));
        }
        match prepared.may_yield(result_type) {
            true => Ok(()),
            false => Err(FieldError::malformed(&self.place, result_type.requirement())),
        }
    }

    pub(crate) fn flag<'a>(&self, scope: impl Into<Scope<'a>>) -> Result<bool, FieldError> {
        match self.evaluate(scope.into())? {
            Cel::Bool(flag) => Ok(flag),
            _ => Err(self.fault(ResultType::Flag.requirement())),
        }
    }

    pub(crate) fn count(&self, scope: Scope) -> Result<i32, FieldError> {
        let count = match self.evaluate(scope)? {
            Cel::Int(count) => i32::try_from(count).ok(),
            Cel::UInt(count) => i32::try_from(count).ok(),
            _ => None,
        };
        count.filter(|count| *count >= 0).ok_or_else(|| self.fault(ResultType::Count.requirement()))
    }

    /// A number is converted to text.
    pub(crate) fn text<'a>(&self, scope: impl Into<Scope<'a>>) -> Result<String, FieldError> {
        match self.evaluate(scope.into())? {
            Cel::String(text) => Ok(text.to_string()),
            Cel::Int(number) => Ok(number.to_string()),
            Cel::Float(number) => Ok(number.to_string()),
            _ => Err(self.fault(ResultType::Text.requirement())),
        }
    }

    pub(crate) fn fault(&self, cause: &str) -> FieldError {
        FieldError::malformed(Path::default(), format!("the description's {} {cause}", self.place))
    }

    fn evaluate(&self, scope: Scope) -> Result<Cel, FieldError> {
        let prepared = self.prepared()?;
        let mut context = FUNCTIONS.new_inner_scope();
        for (name, value) in variables(&prepared.reads, scope) {
            context.add_variable_from_value(name, to_cel(&value));
        }
        SPENT.set(0);
        match catch_panic(|| context.resolve(&prepared.tree)) {
            _ if SPENT.get() > BUDGET => Err(self.fault("is too costly for this job")),
            Some(Ok(value)) => Ok(value),
            Some(Err(ExecutionError::NoSuchKey(key))) => {
                let needs =
                    format!("the description's {} needs the field {key:?}: {}", self.place, self.text.trim());
                Err(FieldError::required(Path::default(), needs))
            }
            Some(Err(error)) => Err(self.fault(&format!("fails: {error}"))),
            None => Err(self.fault("cannot be evaluated")),
        }
    }
}

impl ResultType {
    fn requirement(self) -> &'static str {
        match self {
            Self::Flag => "must give true or false",
            Self::Count => "must give a whole number from 0 to 2147483647",
            Self::Text => "must give text",
            Self::Quantity => "must give a quantity",
        }
    }
}

/// Returns only the parts that the expression reads, since the interpreter copies whatever it touches.
fn variables<'a>(reads: &'a [(String, String)], scope: Scope) -> HashMap<&'a str, Value> {
    let mut variables = HashMap::new();
    for (name, pointer) in reads {
        let conditions;
        let source = match name.as_str() {
            "item" => scope.item,
            "conditions" => {
                conditions = true_conditions(scope.job);
                &conditions
            }
            _ => &scope.job[name],
        };
        let target = variables.entry(name.as_str()).or_insert_with(|| Value::Object(serde_json::Map::new()));
        if !source.is_null() {
            json::project(source, pointer, target);
        }
    }
    variables
}

fn true_conditions(job: &Value) -> Value {
    let holding = json::items(&job["status"]["conditions"]).filter(|condition| condition["status"] == "True");
    holding.filter_map(|condition| Some((condition["type"].as_str()?, condition.clone()))).collect()
}

fn to_cel(value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::String(text) => Cel::String(Arc::new(text.clone())),
        Value::Number(number) => {
            number.as_i64().map_or(Cel::Float(number.as_f64().unwrap_or_default()), Cel::Int)
        }
        Value::Array(items) => Cel::List(Arc::new(items.iter().map(to_cel).collect())),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            let map = present.map(|(name, value)| (Key::from(name.clone()), to_cel(value))).collect();
            Cel::Map(Map { map: Arc::new(map) })
        }
    }
}

fn weight(value: &Cel) -> usize {
    1 + match value {
        Cel::List(items) => items.iter().map(weight).sum(),
        Cel::Map(map) => map.map.values().map(weight).sum(),
        Cel::String(text) => text.len() / BYTES_PER_VALUE,
        Cel::Bytes(bytes) => bytes.len() / BYTES_PER_VALUE,
        Cel::Opaque(_) => {
            <&OptionalValue>::try_from(value).ok().and_then(OptionalValue::value).map_or(0, weight)
        }
        _ => 0,
    }
}

fn charge(value: Cel) -> Result<Cel, ExecutionError> {
    spend(weight(&value)).map(|()| value)
}

fn spend(amount: usize) -> Result<(), ExecutionError> {
    SPENT.set(SPENT.get().saturating_add(amount));
    match SPENT.get() <= BUDGET {
        true => Ok(()),
        false => Err(ExecutionError::function_error(CHARGE, "over budget")),
    }
}

fn sum(This(items): This<Arc<Vec<Cel>>>) -> Result<i64, ExecutionError> {
    let total = items.iter().try_fold(0i64, |total, item| match item {
        Cel::Int(number) => total.checked_add(*number),
        _ => None,
    });
    total.ok_or_else(|| ExecutionError::function_error("sum", "needs whole numbers of moderate size"))
}
