//! Quantities and semantic versions, as values of a device selector.

use std::cmp::Ordering;
use std::sync::Arc;

use berth_api::Quantity;
use kube_cel::cel::extractors::This;
use kube_cel::cel::objects::Opaque;
use kube_cel::cel::{Context, ExecutionError, Value as Cel};

type Answer<T> = Result<T, ExecutionError>;

#[derive(Debug, PartialEq, Eq)]
struct Amount(Quantity);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    numbers: [i64; 3],
    is_release: bool,
    pre_release: Vec<Identifier>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl Opaque for Amount {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

impl Opaque for Version {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Semver"
    }
}

pub(super) fn quantity(value: Quantity) -> Cel {
    Cel::Opaque(Arc::new(Amount(value)))
}

pub(super) fn version(text: &str) -> Option<Cel> {
    let text = text.split('+').next()?;
    let (core, pre_release) = text.split_once('-').map_or((text, None), |(core, rest)| (core, Some(rest)));
    let numbers: Vec<_> = core.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let identifier =
        |word: &str| word.parse().map_or_else(|_| Identifier::Word(word.into()), Identifier::Number);
    Some(Cel::Opaque(Arc::new(Version {
        numbers: numbers.try_into().ok()?,
        is_release: pre_release.is_none(),
        pre_release: pre_release.iter().flat_map(|words| words.split('.')).map(identifier).collect(),
    })))
}

fn wrong(cause: impl ToString) -> ExecutionError {
    ExecutionError::function_error("quantity or semver", cause)
}

fn downcast<T: Opaque>(value: &Cel) -> Option<&T> {
    if let Cel::Opaque(inner) = value { inner.downcast_ref() } else { None }
}

fn amount(value: &Cel) -> Answer<Quantity> {
    match value {
        Cel::Int(units) => Ok(Quantity::from_units((*units).into())),
        _ => downcast(value).map(|Amount(amount)| *amount).ok_or_else(|| wrong("needs a quantity")),
    }
}

fn whole(value: &Cel) -> Answer<i64> {
    let (amount, units) = amount(value).map(|amount| (amount, amount.units_ceil()))?;
    let exact = i64::try_from(units).ok().filter(|_| Quantity::from_units(units) == amount);
    exact.ok_or_else(|| wrong("needs a whole number"))
}

fn order(left: &Cel, right: &Cel) -> Answer<Ordering> {
    match downcast::<Version>(left).zip(downcast::<Version>(right)) {
        Some((left, right)) => Ok(left.cmp(right)),
        None => Ok(amount(left)?.cmp(&amount(right)?)),
    }
}

fn sum(left: &Cel, right: &Cel, sign: i128) -> Answer<Cel> {
    Ok(quantity(amount(left)?.saturating_add(amount(right)?.saturating_mul(Quantity::from_units(sign)))))
}

pub(super) fn register(context: &mut Context) {
    context.add_function("quantity", |text: Arc<String>| text.parse().map(quantity).map_err(wrong));
    context.add_function("isQuantity", |text: Arc<String>| text.parse::<Quantity>().is_ok());
    context.add_function("semver", |text: Arc<String>| {
        version(&text).ok_or_else(|| wrong(format!("{text:?} is not a version, such as 1.2.3")))
    });
    context.add_function("isSemver", |text: Arc<String>| version(&text).is_some());
    context.add_function("compareTo", |This(own): This<Cel>, to: Cel| order(&own, &to).map(|it| it as i64));
    context.add_function("isLessThan", |This(own): This<Cel>, to: Cel| order(&own, &to).map(Ordering::is_lt));
    context
        .add_function("isGreaterThan", |This(own): This<Cel>, to: Cel| order(&own, &to).map(Ordering::is_gt));
    context.add_function("sign", |This(own): This<Cel>| order(&own, &Cel::Int(0)).map(|it| it as i64));
    context.add_function("add", |This(own): This<Cel>, other: Cel| sum(&own, &other, 1));
    context.add_function("sub", |This(own): This<Cel>, other: Cel| sum(&own, &other, -1));
    context.add_function("isInteger", |This(own): This<Cel>| whole(&own).is_ok());
    context.add_function("asInteger", |This(own): This<Cel>| whole(&own));
    context.add_function("asApproximateFloat", |This(own): This<Cel>| amount(&own).map(Quantity::to_f64));
    for (place, name) in ["major", "minor", "patch"].into_iter().enumerate() {
        context.add_function(name, move |This(own): This<Cel>| {
            downcast::<Version>(&own).map(|it| it.numbers[place]).ok_or_else(|| wrong("needs a version"))
        });
    }
}
