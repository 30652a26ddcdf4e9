//! Which parts of a value a CEL rule can see. Handing a rule only those keeps its input small and its
//! result reusable.

use std::collections::BTreeMap;

use kube_cel::cel::common::ast::{EntryExpr, Expr, IdedExpr};
use serde_json::Value;

#[derive(Default)]
pub(super) struct Reads {
    whole: bool,
    fields: BTreeMap<String, Reads>,
    items: Option<Box<Reads>>,
}

/// A route from a variable; `None` stands for each item of a list.
type Route<'a> = Vec<Option<&'a str>>;

/// Variables bound by comprehensions, innermost last, with where they range if that is known.
type Scope<'a> = Vec<(&'a str, Option<Route<'a>>)>;

impl Reads {
    /// The result's fields are the free variables, such as `self`.
    pub(super) fn add_expression(&mut self, expression: &IdedExpr) {
        self.visit(expression, &mut Scope::new());
    }

    pub(super) fn variable(&self, name: &str) -> Option<&Reads> {
        self.fields.get(name)
    }

    fn mark(&mut self, route: &Route) -> &mut Reads {
        route.iter().fold(self, |reads, step| match step {
            Some(field) => reads.fields.entry(unescape(field)).or_default(),
            None => reads.items.get_or_insert_default(),
        })
    }

    fn visit<'a>(&mut self, expression: &'a IdedExpr, scope: &mut Scope<'a>) {
        if let Some(route) = route_of(expression, scope) {
            self.mark(&route).whole = true;
            return;
        }
        match &expression.expr {
            Expr::Select(select) => match route_of(&select.operand, scope) {
                Some(mut route) => {
                    route.push(Some(&select.field));
                    self.mark(&route);
                }
                None => self.visit(&select.operand, scope),
            },
            Expr::Call(call) => {
                for operand in call.target.as_deref().into_iter().chain(&call.args) {
                    if call.func_name == "size" {
                        self.visit_collection(operand, scope);
                    } else {
                        self.visit(operand, scope);
                    }
                }
            }
            Expr::Comprehension(each) => {
                let items = self.visit_collection(&each.iter_range, scope);
                self.visit(&each.accu_init, scope);
                scope.extend([(each.accu_var.as_str(), None), (each.iter_var.as_str(), items)]);
                for part in [&each.loop_cond, &each.loop_step, &each.result] {
                    self.visit(part, scope);
                }
                scope.truncate(scope.len() - 2);
            }
            Expr::List(list) => list.elements.iter().for_each(|element| self.visit(element, scope)),
            Expr::Map(map) => {
                for entry in &map.entries {
                    if let EntryExpr::MapEntry(entry) = &entry.expr {
                        self.visit(&entry.key, scope);
                        self.visit(&entry.value, scope);
                    }
                }
            }
            _ => {}
        }
    }

    fn visit_collection<'a>(&mut self, expression: &'a IdedExpr, scope: &mut Scope<'a>) -> Option<Route<'a>> {
        let Some(mut route) = route_of(expression, scope) else {
            self.visit(expression, scope);
            return None;
        };
        route.push(None);
        self.mark(&route);
        Some(route)
    }

    pub(super) fn project(&self, value: &Value) -> Value {
        match (value, &self.items) {
            _ if self.whole => value.clone(),
            (Value::Array(items), Some(reads)) => items.iter().map(|item| reads.project(item)).collect(),
            (Value::Array(_), None) => Value::Array(Vec::new()),
            (Value::Object(fields), None) => {
                let read = self.fields.iter();
                read.filter_map(|(name, reads)| Some((name.as_str(), reads.project(fields.get(name)?))))
                    .collect()
            }
            _ => value.clone(),
        }
    }
}

fn route_of<'a>(expression: &'a IdedExpr, scope: &Scope<'a>) -> Option<Route<'a>> {
    match &expression.expr {
        Expr::Ident(name) => match scope.iter().rev().find(|(bound, _)| bound == name) {
            Some((_, route)) => route.clone(),
            None => Some(vec![Some(name)]),
        },
        Expr::Select(select) if !select.test => {
            let mut route = route_of(&select.operand, scope)?;
            route.push(Some(&select.field));
            Some(route)
        }
        _ => None,
    }
}

const ESCAPES: [(&str, &str); 4] =
    [("__", "__underscores__"), (".", "__dot__"), ("-", "__dash__"), ("/", "__slash__")];
const RESERVED: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

/// How a rule spells a property whose name is not a CEL identifier.
pub(super) fn escape(name: &str) -> String {
    if RESERVED.contains(&name) {
        return format!("__{name}__");
    }
    ESCAPES.iter().fold(name.into(), |name, (plain, escaped)| name.replace(plain, escaped))
}

fn unescape(name: &str) -> String {
    let keyword = name.strip_prefix("__").and_then(|name| name.strip_suffix("__"));
    match keyword.filter(|keyword| RESERVED.contains(keyword)) {
        Some(keyword) => keyword.into(),
        None => ESCAPES.iter().rev().fold(name.into(), |name, (plain, escaped)| name.replace(escaped, plain)),
    }
}
