//! Parses an expression, refuses what is wrong or too costly, and makes the rest safe to evaluate.

use kube_cel::cel::common::ast::operators::{INDEX, OPT_INDEX, OPT_SELECT};
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};
use kube_cel::cel::parser::Parser;

use super::{ResultType, catch_panic};
use crate::json;

/// This function returns its argument, and charges its size to the budget. No expression can write its name.
pub(super) const CHARGE: &str = "@charge";
pub(super) const DESCRIPTION: Dialect = Dialect {
    variables: "metadata spec status conditions item",
    functions: "contains double endsWith hasValue int max min or orValue size startsWith string sum value",
    longest: 1024,
    nested_loops: 2,
    rewrite: |_| {},
};
const MAX_SYMBOLS: usize = 1024;
const MAX_DEPTH: usize = 32;
/// The parser recurses for each operator, with large frames. Only the pages that it touches cost memory.
const PARSER_STACK: usize = 128 << 20;

/// What one class of expressions may use. Names are separated by spaces.
pub(super) struct Dialect {
    pub(super) variables: &'static str,
    /// No function here may return much more than it is given, or run long without a charge.
    pub(super) functions: &'static str,
    pub(super) longest: usize,
    pub(super) nested_loops: usize,
    /// Rewrites what the interpreter lacks in terms of what it has.
    pub(super) rewrite: fn(&mut IdedExpr),
}

#[derive(Debug)]
pub(super) struct Prepared {
    pub(super) tree: IdedExpr,
    /// The variables that are read, each with a pointer to the part that is read.
    pub(super) reads: Vec<(String, String)>,
}

impl Prepared {
    pub(super) fn new(text: &str, dialect: &Dialect) -> Result<Self, String> {
        if text.len() > dialect.longest {
            return Err(format!("may not be longer than {} bytes", dialect.longest));
        }
        if text.bytes().filter(u8::is_ascii_punctuation).count() + text.matches("in").count() > MAX_SYMBOLS {
            return Err(format!("is too costly: it has more than {MAX_SYMBOLS} symbols"));
        }
        let work = || {
            let (mut tree, mut walk) = (parse(text)?, Walk { dialect, reads: Vec::new(), bound: Vec::new() });
            (dialect.rewrite)(&mut tree);
            walk.visit(&mut tree, 0)?;
            Ok(Self { tree, reads: walk.reads })
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(PARSER_STACK)
                .spawn_scoped(scope, || catch_panic(work));
            let result = thread.map_err(|error| format!("cannot be parsed now: {error}"))?.join();
            result.ok().flatten().unwrap_or_else(|| Err("is not valid CEL".to_owned()))
        })
    }

    /// Returns false only if the outermost operation rules the type out, since the types of a job's fields are unknown.
    pub(super) fn may_yield(&self, wanted: ResultType) -> bool {
        may_yield(&self.tree, wanted)
    }
}

fn parse(text: &str) -> Result<IdedExpr, String> {
    Parser::new().enable_optional_syntax(true).parse(text).map_err(|errors| match errors.errors.first() {
        Some(first) => {
            format!("is not valid CEL, at its line {} column {}: {}", first.pos.0, first.pos.1, first.msg)
        }
        None => "is not valid CEL".to_owned(),
    })
}

fn may_yield(tree: &IdedExpr, wanted: ResultType) -> bool {
    use operators::*;
    let is_number = matches!(wanted, ResultType::Count | ResultType::Quantity);
    match &tree.expr {
        Expr::Literal(LiteralValue::Boolean(_)) => wanted == ResultType::Flag,
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_)) => is_number,
        Expr::Literal(LiteralValue::Double(_)) => wanted == ResultType::Quantity,
        Expr::Literal(LiteralValue::String(_)) => matches!(wanted, ResultType::Text | ResultType::Quantity),
        Expr::Literal(_) | Expr::List(_) | Expr::Map(_) => false,
        // Any other selection has become an index.
        Expr::Select(_) => wanted == ResultType::Flag,
        Expr::Call(call) => match call.func_name.as_str() {
            CONDITIONAL => call.args.iter().skip(1).all(|branch| may_yield(branch, wanted)),
            LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | EQUALS | NOT_EQUALS | GREATER | GREATER_EQUALS
            | LESS | LESS_EQUALS | IN | "hasValue" | "contains" | "startsWith" | "endsWith" => {
                wanted == ResultType::Flag
            }
            SUBSTRACT | MULTIPLY | DIVIDE | MODULO | NEGATE | "size" | "sum" | "int" => is_number,
            ADD => wanted != ResultType::Flag,
            OPT_INDEX => false,
            _ => true,
        },
        _ => true,
    }
}

struct Walk<'a> {
    dialect: &'a Dialect,
    reads: Vec<(String, String)>,
    /// The two variables of each loop around the current node.
    bound: Vec<[String; 2]>,
}

impl Walk<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("is too costly: it nests more than {MAX_DEPTH} operations"));
        }
        if let Some((variable, pointer)) = reference(node) {
            if !self.bound.iter().flatten().any(|name| *name == variable) {
                known("variable", &variable, self.dialect.variables)?;
                self.reads.push((variable, pointer));
            }
            if !matches!(&node.expr, Expr::Select(select) if select.test) && !self.bound.is_empty() {
                charge(node);
            }
            return Ok(());
        }
        let depth = depth + 1;
        match &mut node.expr {
            Expr::Literal(_) | Expr::Ident(_) => Ok(()),
            Expr::Select(select) => self.visit(&mut select.operand, depth),
            Expr::Call(call) => {
                let name = call.func_name.as_str();
                if name.starts_with(char::is_alphabetic) {
                    known("function", name, self.dialect.functions)?;
                }
                let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
                operands.try_for_each(|operand| self.visit(operand, depth))
            }
            Expr::List(list) => list.elements.iter_mut().try_for_each(|element| self.visit(element, depth)),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => {
                    self.visit(&mut entry.key, depth).and(self.visit(&mut entry.value, depth))
                }
                EntryExpr::StructField(_) => Err("cannot make a message".to_owned()),
            }),
            Expr::Comprehension(each) => {
                if self.bound.len() == self.dialect.nested_loops {
                    return Err(format!("is too costly: it nests more than {} loops", self.bound.len()));
                }
                self.visit(&mut each.iter_range, depth)?;
                charge(&mut each.iter_range);
                self.bound.push([each.iter_var.clone(), each.accu_var.clone()]);
                self.visit(&mut each.loop_step, depth)?;
                self.bound.pop();
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("cannot make a message".to_owned()),
        }
    }
}

fn known(what: &str, name: &str, names: &str) -> Result<(), String> {
    match names.split(' ').any(|own| own == name) {
        true => Ok(()),
        false => Err(format!("has an unknown {what} {name:?}; there are {}", names.replace(' ', ", "))),
    }
}

/// Returns the variable and a pointer to its part, if `node` only selects from a variable.
///
/// Selections become indexes on the way. The interpreter's own selection copies its operand, gives false for a field of
/// what is no map, and fails `.?` on a missing field. Its index does none of that.
fn reference(node: &mut IdedExpr) -> Option<(String, String)> {
    if let Expr::Select(select) = &mut node.expr
        && !select.test
    {
        let field =
            IdedExpr { id: node.id, expr: Expr::Literal(LiteralValue::String(select.field.as_str().into())) };
        let args = vec![std::mem::take(&mut *select.operand), field];
        node.expr = Expr::Call(CallExpr { func_name: INDEX.to_owned(), target: None, args });
    }
    let (operand, field) = match &mut node.expr {
        Expr::Ident(name) => return Some((name.clone(), String::new())),
        Expr::Select(select) => (&mut *select.operand, select.field.clone()),
        Expr::Call(call) if [INDEX, OPT_INDEX, OPT_SELECT].contains(&call.func_name.as_str()) => {
            if call.func_name == OPT_SELECT {
                OPT_INDEX.clone_into(&mut call.func_name);
            }
            let [operand, IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }] =
                call.args.as_mut_slice()
            else {
                return None;
            };
            (operand, field.inner().to_owned())
        }
        _ => return None,
    };
    reference(operand).map(|(variable, pointer)| (variable, json::pointer_to(&pointer, &field)))
}

fn charge(node: &mut IdedExpr) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr { func_name: CHARGE.to_owned(), target: None, args });
}
