//! A CRD's `x-kubernetes-validations`.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock, Mutex};

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, IdedExpr};
use kube_cel::cel::objects::{Key, Map};
use kube_cel::cel::{Context, ExecutionError, Program, Value as Cel};
use serde_json::Value;

use super::reads::{Reads, escape};
use super::{ANY, Scalar, Schema, Shape};
use crate::error::{Fault, Problems};
use crate::json::{Json, Path};
use crate::sandbox::lock;

const MAX_RULE_BYTES: usize = 4096;
const MAX_NESTING: usize = 64;
const MAX_REMEMBERED_INPUTS: usize = 1024;
const MAX_REMEMBERED_INPUT_BYTES: usize = 2048;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| Context::default().with_all());

pub(super) struct Rule {
    source: Value,
    program: Program,
    message: Option<Program>,
    reads: Reads,
    pub is_transition: bool,
    /// Inputs seen before, and the message of those that failed.
    verdicts: Mutex<BTreeMap<String, Option<String>>>,
}

impl Rule {
    pub(super) fn compile(source: &Value) -> Result<Self, String> {
        if source["optionalOldSelf"] == true {
            return Err("the sandbox does not support optionalOldSelf".into());
        }
        let program = parse(source["rule"].text())?;
        let message = source["messageExpression"].as_str().map(parse).transpose()?;
        let mut reads = Reads::default();
        reads.add_expression(program.expression());
        let is_transition = reads.variable("oldSelf").is_some();
        if let Some(message) = &message {
            reads.add_expression(message.expression());
        }
        Ok(Self {
            source: source.clone(),
            program,
            message,
            reads,
            is_transition,
            verdicts: Mutex::default(),
        })
    }

    pub(super) fn check(
        &self,
        schema: &Schema,
        value: &Value,
        old: Option<&Value>,
        path: &Path,
        problems: &mut Problems,
    ) {
        if self.is_transition && old.is_none() {
            return;
        }
        let visible = |name, value: Option<&Value>| Some(self.reads.variable(name)?.project(value?));
        let input = [visible("self", Some(value)), visible("oldSelf", old)];
        let key = serde_json::to_string(&input).unwrap_or_default();
        let remembered = lock(&self.verdicts).get(&key).cloned();
        let verdict = remembered.unwrap_or_else(|| {
            let verdict = self.evaluate(schema, &input);
            let mut verdicts = lock(&self.verdicts);
            if verdicts.len() == MAX_REMEMBERED_INPUTS {
                verdicts.clear();
            }
            if key.len() <= MAX_REMEMBERED_INPUT_BYTES {
                verdicts.insert(key, verdict.clone());
            }
            verdict
        });
        let Some(message) = verdict else { return };
        let field = format!("{path}{}", self.source["fieldPath"].text());
        let field = field.trim_start_matches('.');
        match self.source["reason"].text() {
            "FieldValueForbidden" => problems.add(Fault::Forbidden, field, message),
            "FieldValueRequired" => problems.add(Fault::Required, field, message),
            "FieldValueDuplicate" => problems.add(Fault::Duplicate, field, message),
            _ => problems.invalid(field, value, message),
        }
    }

    /// The message, if the rule fails.
    fn evaluate(&self, schema: &Schema, input: &[Option<Value>; 2]) -> Option<String> {
        let mut scope = FUNCTIONS.new_inner_scope();
        for (name, value) in ["self", "oldSelf"].into_iter().zip(input) {
            if let Some(value) = value {
                scope.add_variable_from_value(name, to_cel(schema, value));
            }
        }
        let run = |program: &Program| match catch_unwind(AssertUnwindSafe(|| program.execute(&scope))) {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(_) => Err("unsupported expression".into()),
        };
        let (rule, stated) = (self.source["rule"].text().trim(), self.source["message"].as_str());
        match run(&self.program) {
            Ok(Cel::Bool(true)) => None,
            Ok(_) => Some(match self.message.as_ref().map(run) {
                Some(Ok(Cel::String(message))) => message.to_string(),
                _ => stated.map_or_else(|| format!("failed rule: {rule}"), String::from),
            }),
            Err(error) => Some(format!("{error} evaluating rule: {}", stated.unwrap_or(rule))),
        }
    }
}

fn parse(text: &str) -> Result<Program, String> {
    if text.len() > MAX_RULE_BYTES {
        return Err(format!("the sandbox does not support rules of more than {MAX_RULE_BYTES} bytes"));
    }
    if nesting(text) > MAX_NESTING {
        return Err("the sandbox does not support rules that nest so deeply".into());
    }
    // The parser panics on some malformed input.
    let program = match catch_unwind(|| Program::compile(text)) {
        Ok(result) => result.map_err(|error| format!("compilation failed: {error}"))?,
        Err(_) => return Err("compilation failed".into()),
    };
    let unknown =
        program.references().functions().into_iter().filter(|name| !is_defined(name)).min().map(String::from);
    unknown.map_or(Ok(program), |name| Err(format!("the sandbox does not support the function {name}")))
}

/// An upper bound on the depth of a rule's syntax tree, found without the recursion that parsing needs.
fn nesting(text: &str) -> usize {
    const PER_BRACKET: usize = 6;
    let (mut open, mut depth, mut deepest, mut quote) = (Vec::new(), 0, 0, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(closer), _) => quote = (character != closer).then_some(closer),
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => {
                depth += PER_BRACKET;
                open.push(depth);
            }
            (None, ')' | ']' | '}') => depth = open.pop().map_or(depth, |inside| inside - PER_BRACKET) + 1,
            (None, '&' | '|' | ',') => depth = open.last().copied().unwrap_or(0),
            (None, _) => depth += usize::from(character.is_ascii_punctuation()),
        }
        deepest = deepest.max(depth);
    }
    deepest + text.matches('?').count() + text.matches(" in ").count()
}

/// The interpreter has no list of its functions, but it does say when it cannot find one.
fn is_defined(name: &str) -> bool {
    let resolves = |func_name: String| {
        let call = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name, ..CallExpr::default() }) };
        !matches!(FUNCTIONS.resolve(&call), Err(ExecutionError::UndeclaredReference(_)))
    };
    !name.starts_with(char::is_alphabetic) || resolves(name.into()) || resolves(format!("sets.{name}"))
}

fn to_cel(schema: &Schema, value: &Value) -> Cel {
    match value {
        Value::Null => Cel::Null,
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::String(text) => Cel::String(Arc::new(text.clone())),
        Value::Number(number) => match (number.as_i64(), &schema.shape) {
            (None, _) | (_, Shape::Scalar(Scalar::Number)) => Cel::Float(number.as_f64().unwrap_or_default()),
            (Some(number), _) => Cel::Int(number),
        },
        Value::Array(items) => {
            let schema = if let Shape::List(list) = &schema.shape { &list.items } else { &*ANY };
            Cel::List(Arc::new(items.iter().map(|item| to_cel(schema, item)).collect()))
        }
        Value::Object(fields) => {
            let mut map = HashMap::new();
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                let converted = to_cel(schema.child(name).unwrap_or(&ANY), value);
                let is_property =
                    matches!(&schema.shape, Shape::Object(object) if object.fields.contains_key(name));
                if let Some(escaped) = is_property.then(|| escape(name)).filter(|escaped| escaped != name) {
                    map.insert(Key::from(escaped), converted.clone());
                }
                map.insert(Key::from(name.clone()), converted);
            }
            Cel::Map(Map { map: Arc::new(map) })
        }
    }
}
