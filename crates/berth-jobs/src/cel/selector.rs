//! The CEL expressions by which claims and classes choose devices.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::take;
use std::sync::{Arc, LazyLock};

use berth_api::config::Resources;
use berth_api::field::{FieldError, Path};
use berth_api::{Quantity, SmolStr};
use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::operators::{INDEX, OPT_INDEX};
use kube_cel::cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, ListExpr, LiteralValue, MapExpr,
};
use kube_cel::cel::extractors::This;
use kube_cel::cel::{Context, ExecutionError, Value as Cel};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

use super::prepare::{CHARGE, Dialect, Prepared};
use super::{BUDGET, BYTES_PER_VALUE, ResultType, SPENT, catch_panic, charge, measures, spend};

const DIALECT: Dialect = Dialect {
    variables: "device",
    functions: "add asApproximateFloat asInteger charAt compareTo contains double endsWith hasValue indexOf int \
        isGreaterThan isInteger isLessThan isQuantity isSemver lastIndexOf lowerAscii major matches max min minor \
        or orValue patch quantity semver sign size split startsWith string sub substring sum trim uint upperAscii \
        value",
    longest: 10 * 1024,
    nested_loops: 4,
    rewrite,
};
const MAX_PATTERN_BYTES: usize = 256 << 10;
const MAX_PATTERNS: usize = 64;
const COST_OF_A_PATTERN: usize = 10_000;

static FUNCTIONS: LazyLock<Context<'static>> = LazyLock::new(|| {
    let mut context = Context::default().with_all();
    measures::register(&mut context);
    context.add_function(CHARGE, charge);
    context.add_function("matches", matches);
    context
});

thread_local! {
    static PATTERNS: RefCell<HashMap<Arc<String>, Result<Regex, regex::Error>>> = RefCell::default();
}

/// A device's attribute, as a ResourceSlice gives it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Attribute {
    Text {
        string: SmolStr,
    },
    Number {
        int: i64,
    },
    Flag {
        bool: bool,
    },
    Version {
        version: SmolStr,
    },
    /// Selectors cannot see an attribute of any other type.
    Other {},
}

/// What a selector sees as `device`.
pub struct DeviceFacts(Context<'static>);

impl DeviceFacts {
    /// A name without a domain is in that of the driver.
    pub fn new<'a>(
        driver: &str,
        is_shared: bool,
        attributes: impl Iterator<Item = (&'a SmolStr, &'a Attribute)>,
        capacity: impl Iterator<Item = (&'a SmolStr, Quantity)>,
    ) -> Self {
        let value = |attribute: &Attribute| match attribute {
            Attribute::Text { string } => Some(string.as_str().into()),
            Attribute::Number { int } => Some(Cel::Int(*int)),
            Attribute::Flag { bool } => Some(Cel::Bool(*bool)),
            Attribute::Version { version } => measures::version(version),
            Attribute::Other {} => None,
        };
        let device = HashMap::from([
            ("driver", driver.into()),
            ("allowMultipleAllocations", Cel::Bool(is_shared)),
            ("attributes", by_domain(driver, attributes.filter_map(|(name, it)| Some((name, value(it)?))))),
            ("capacity", by_domain(driver, capacity.map(|(name, it)| (name, measures::quantity(it))))),
        ]);
        let mut context = FUNCTIONS.new_inner_scope();
        context.add_variable_from_value("device", device);
        Self(context)
    }
}

fn by_domain<'a>(driver: &str, values: impl Iterator<Item = (&'a SmolStr, Cel)>) -> Cel {
    let mut domains = HashMap::<&str, HashMap<&str, Cel>>::new();
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}

#[derive(Debug)]
pub struct Selector(Prepared);

impl Selector {
    /// The error says what is wrong with the expression, whatever the device.
    pub fn new(expression: &str) -> Result<Self, String> {
        let prepared = Prepared::new(expression, &DIALECT)?;
        match prepared.may_yield(ResultType::Flag) {
            true => Ok(Self(prepared)),
            false => Err(ResultType::Flag.requirement().to_owned()),
        }
    }

    /// Adds the values that its loops and patterns handle to `cost`.
    pub fn selects(&self, device: &DeviceFacts, cost: &mut usize) -> Result<bool, String> {
        SPENT.set(0);
        let result = catch_panic(|| device.0.resolve(&self.0.tree));
        *cost = cost.saturating_add(SPENT.get());
        match result {
            _ if SPENT.get() > BUDGET => Err("is too costly".to_owned()),
            Some(Ok(Cel::Bool(selected))) => Ok(selected),
            Some(Ok(_)) => Err(ResultType::Flag.requirement().to_owned()),
            Some(Err(error)) => Err(format!("fails: {error}")),
            None => Err("cannot be evaluated".to_owned()),
        }
    }
}

/// Finds the first selector in the Configuration that is not valid.
pub fn check_device_selectors(resources: &Resources) -> Result<(), FieldError> {
    for (mapping, sources) in resources.device_class_mappings.iter().map(|it| &it.sources).enumerate() {
        for (index, entry) in sources.iter().enumerate() {
            for (key, source) in [("counter", &entry.counter), ("capacity", &entry.capacity)] {
                let Some(source) = source else { continue };
                let path = Path::root("resources.deviceClassMappings").index(mapping).child("sources");
                let path = path.index(index).child(key).child("deviceSelector.cel.expression");
                Selector::new(&source.device_selector.cel.expression)
                    .map_err(|cause| FieldError::malformed(path, cause))?;
            }
        }
    }
    Ok(())
}

/// The library's `matches` compiles its pattern again for each device, with no limit on its size.
fn matches(This(text): This<Arc<String>>, pattern: Arc<String>) -> Result<bool, ExecutionError> {
    PATTERNS.with_borrow_mut(|patterns| {
        spend(
            text.len() / BYTES_PER_VALUE
                + if patterns.contains_key(&pattern) { 1 } else { COST_OF_A_PATTERN },
        )?;
        if patterns.len() > MAX_PATTERNS {
            patterns.clear();
        }
        let built = patterns.entry(pattern).or_insert_with_key(|pattern| {
            RegexBuilder::new(pattern).unicode(false).size_limit(MAX_PATTERN_BYTES).build()
        });
        let regex = built.as_ref().map_err(|error| ExecutionError::function_error("matches", error))?;
        Ok(regex.is_match(text.as_bytes()))
    })
}

/// `cel.bind` becomes a loop over one value, and a domain that the device lacks an empty map.
fn rewrite(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Select(select) => rewrite(&mut select.operand),
        Expr::List(list) => list.elements.iter_mut().for_each(rewrite),
        Expr::Map(map) => map.entries.iter_mut().for_each(|entry| {
            if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                [&mut entry.key, &mut entry.value].into_iter().for_each(rewrite);
            }
        }),
        Expr::Comprehension(each) => {
            [&mut each.iter_range, &mut each.loop_step].into_iter().for_each(rewrite)
        }
        Expr::Call(call) => {
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(rewrite);
            if let Some(replacement) = binding(call).or_else(|| domain(call)) {
                node.expr = replacement;
            }
        }
        _ => {}
    }
}

fn is_named(node: &IdedExpr, wanted: &str) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == wanted)
}

fn binding(call: &mut CallExpr) -> Option<Expr> {
    const RESULT: &str = "@result";
    let is_bind = call.func_name == "bind" && is_named(call.target.as_ref()?, "cel");
    let (true, [IdedExpr { expr: Expr::Ident(name), .. }, value, body]) = (is_bind, call.args.as_mut_slice())
    else {
        return None;
    };
    let node = |expr| IdedExpr { id: 0, expr };
    let yes = || node(Expr::Literal(LiteralValue::Boolean(true.into())));
    Some(Expr::Comprehension(Box::new(ComprehensionExpr {
        iter_range: node(Expr::List(ListExpr::new(vec![take(value)]))),
        iter_var: take(name),
        iter_var2: None,
        accu_var: RESULT.to_owned(),
        accu_init: yes(),
        loop_cond: yes(),
        loop_step: take(body),
        result: node(Expr::Ident(RESULT.to_owned())),
    })))
}

fn domain(call: &mut CallExpr) -> Option<Expr> {
    let Expr::Select(select) = &call.args.first()?.expr else { return None };
    let has_domains =
        is_named(&select.operand, "device") && ["attributes", "capacity"].contains(&&*select.field);
    (call.func_name == INDEX && has_domains).then(|| {
        let node = |expr| IdedExpr { id: 0, expr };
        let found = CallExpr { func_name: OPT_INDEX.to_owned(), target: None, args: take(&mut call.args) };
        Expr::Call(CallExpr {
            func_name: "orValue".to_owned(),
            target: Some(Box::new(node(Expr::Call(found)))),
            args: vec![node(Expr::Map(MapExpr::default()))],
        })
    })
}

#[cfg(test)]
mod tests {
    use berth_api::{Map, ResourceList};
    use serde_json::{from_value, json};

    use super::*;

    fn check(expression: &str) -> Result<bool, String> {
        let attributes: Map<Attribute> = from_value(json!({
            "model": {"string": "A100-SXM"}, "cores": {"int": 108}, "pci.io/root": {"bool": true},
            "driver": {"version": "550.54.0-rc.10+build"}, "future": {"ints": [1]},
        }))
        .unwrap();
        let capacity: ResourceList = from_value(json!({"memory": "40Gi"})).unwrap();
        let capacity = capacity.iter().map(|(name, amount)| (name, *amount));
        Selector::new(expression)?
            .selects(&DeviceFacts::new("gpu.io", false, attributes.iter(), capacity), &mut 0)
    }

    #[test]
    fn a_selector_sees_attributes_capacity_and_versions_by_domain() {
        for truth in [
            "device.driver == 'gpu.io' && !device.allowMultipleAllocations",
            "device.attributes['gpu.io'].cores > 100 && device.attributes['pci.io'].root",
            "device.attributes['gpu.io'].model.lowerAscii().matches('^a\\\\d+-')",
            "device.capacity['gpu.io'].memory == quantity('40960Mi')",
            "device.capacity['gpu.io'].memory.compareTo(quantity('41G')) > 0",
            "device.capacity['gpu.io'].memory.sub(quantity('39Gi')).asInteger() == 1073741824",
            "device.attributes['gpu.io'].driver.isGreaterThan(semver('550.54.0-rc.9'))",
            "device.attributes['gpu.io'].driver.isLessThan(semver('550.54.0'))",
            "device.attributes['gpu.io'].driver.minor() == 54",
            "!has(device.attributes['other.io'].model) && !('other.io' in device.attributes)",
            "device.attributes['other.io'].?model.orValue('none') == 'none'",
            "cel.bind(own, device.attributes['gpu.io'], own.cores == 108 && own.model in ['A100-SXM'])",
        ] {
            assert_eq!(check(truth), Ok(true), "{truth}");
            assert_eq!(check(&format!("!({truth})")), Ok(false), "{truth}");
        }
    }

    #[test]
    fn a_bad_selector_says_why() {
        let hundred = format!("[{}]", ["1"; 100].join(","));
        for (expression, cause) in [
            ("device.driver ==", "is not valid CEL"),
            ("spec.x", "unknown variable"),
            ("device.driver.replace('', 'x') == ''", "unknown function"),
            ("1 + 1", "true or false"),
            ("device.driver", "true or false"),
            ("device.attributes['gpu.io'].colour == 'red'", "colour"),
            ("quantity('lots').sign() == 1", "not a quantity"),
            ("device.driver.matches('((a{99}){99}){99}')", "size limit"),
            (&format!("{0}.all(a, {0}.all(b, {0}.all(c, true)))", hundred), "too costly"),
            (&format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "too costly"),
            (&"a in ".repeat(2000), "too costly"),
            (&" ".repeat(20_000), "longer than"),
        ] {
            let error = check(expression).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
