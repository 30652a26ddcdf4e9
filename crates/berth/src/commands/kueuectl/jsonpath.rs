//! kubectl's JSONPath templates: text with `{.paths}`, `{"literals"}` and `{range .path}…{end}`.

use std::sync::LazyLock;

use anyhow::{Context, anyhow, bail, ensure};
use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::query::js_path_process;
use regex::{Captures, Regex};
use serde_json::Value;

const MAX_NESTED: usize = 16;
const QUOTED: &str = r#""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;

pub(super) struct Template(Vec<Part>);

enum Part {
    Text(String),
    Path(Path),
    Range(Path, Template),
}

struct Path {
    source: String,
    query: JpQuery,
}

impl Template {
    pub(super) fn parse(source: &str) -> anyhow::Result<Self> {
        let token = Regex::new(&format!(r#"\{{((?:{QUOTED}|[^}}"'])*)\}}|[^{{]+|\{{"#))?;
        let (mut parts, mut open) = (Vec::new(), Vec::new());
        for token in token.captures_iter(source) {
            match token.get(1).map(|action| action.as_str().trim()) {
                None if &token[0] == "{" => bail!("a `{{` is not closed"),
                None => parts.push(Part::Text(token[0].to_owned())),
                Some("end") => {
                    let (path, outer) = open.pop().context("{end} follows no {range}")?;
                    let body = Self(std::mem::replace(&mut parts, outer));
                    parts.push(Part::Range(path, body));
                }
                Some(action) if action.starts_with(['"', '\'']) => parts.push(Part::Text(literal(action)?)),
                Some(action) => match action.strip_prefix("range ") {
                    Some(path) => open.push((Path::parse(path.trim())?, std::mem::take(&mut parts))),
                    None => parts.push(Part::Path(Path::parse(action)?)),
                },
            }
            ensure!(open.len() <= MAX_NESTED, "ranges nest more than {MAX_NESTED} deep");
        }
        ensure!(open.is_empty(), "a {{range}} has no {{end}}");
        Ok(Self(parts))
    }

    pub(super) fn text(&self, object: &Value, allows_missing: bool) -> anyhow::Result<String> {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let matches = self.matches(object, allows_missing)?;
        Ok(matches.iter().map(|found| found.iter().map(plain).collect::<Vec<_>>().join(" ")).collect())
    }

    /// What each part yields, in order.
    pub(super) fn matches(&self, object: &Value, allows_missing: bool) -> anyhow::Result<Vec<Vec<Value>>> {
        let mut all = Vec::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => all.push(vec![text.as_str().into()]),
                Part::Path(path) => {
                    all.push(path.find(object, allows_missing)?.into_iter().cloned().collect())
                }
                Part::Range(path, body) => {
                    for item in path.find(object, true)? {
                        all.extend(body.matches(item, allows_missing)?);
                    }
                }
            }
        }
        Ok(all)
    }
}

impl Path {
    fn parse(source: &str) -> anyhow::Result<Self> {
        // The parser backtracks at each level.
        ensure!(source.matches(['(', '?']).count() <= MAX_NESTED, "{{{source}}} has too many filters");
        let query = jsonpath_rust::parser::parse_json_path(&standard(source));
        Ok(Self {
            source: source.to_owned(),
            query: query.map_err(|_| anyhow!("{{{source}}} is not a JSONPath"))?,
        })
    }

    fn find<'a>(&self, object: &'a Value, allows_missing: bool) -> anyhow::Result<Vec<&'a Value>> {
        let found =
            js_path_process(&self.query, object).with_context(|| format!("{{{}}} fails", self.source))?;
        ensure!(allows_missing || !found.is_empty(), "{{{}}} is not found", self.source);
        Ok(found.into_iter().map(|it| it.val()).collect())
    }
}

fn literal(action: &str) -> anyhow::Result<String> {
    let single = action.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
    let quoted = single.map_or(action.to_owned(), |inner| format!("\"{}\"", inner.replace('"', "\\\"")));
    serde_json::from_str(&quoted).map_err(|_| anyhow!("{{{action}}} is not a string"))
}

/// kubectl's names may hold `-`, `/` and `\.`, which RFC 9535 takes only in brackets.
fn standard(path: &str) -> String {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let name = r"(?:\\.|[^\s.,\[\]()*<>=!&|])+";
        Regex::new(&format!(r"{QUOTED}|\d+\.\d+|(\.\.?)({name})|\.\[")).expect("a valid pattern")
    });
    let path = path.trim_start_matches(['$', '@']);
    let path = match path {
        "" | "." => String::new(),
        _ if path.starts_with(['.', '[']) => path.to_owned(),
        _ => format!(".{path}"),
    };
    let rewritten = TOKEN.replace_all(&path, |token: &Captures| match token.get(2) {
        Some(name) => {
            format!("{}['{}']", if &token[1] == ".." { ".." } else { "" }, name.as_str().replace('\\', ""))
        }
        None if &token[0] == ".[" => "[".to_owned(),
        None => token[0].replace("\\.", "."),
    });
    format!("${rewritten}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Template;

    #[test]
    fn reads_kubectls_dialect() {
        let list = json!({"items": [
            {"name": "a", "size": 1, "labels": {"example.com/team-name": "x"}},
            {"name": "b", "size": 2, "labels": {}},
        ]});
        let text = |source| {
            Template::parse(source).and_then(|it| it.text(&list, true)).unwrap_or_else(|it| it.to_string())
        };
        assert_eq!(text(r#"{range .items[*]}{.name}={.size}{"}\n"}{end}"#), "a=1}\nb=2}\n");
        assert_eq!(
            text(r"{.items[0].labels.example\.com/team-name} {..name} {items[-1:].labels}"),
            "x a b {}"
        );
        assert_eq!(text(r#"{.items[?(@.name=="b")].size}{.items[?(@.size<1.5)].name}{.absent}"#), "2a");
        assert_eq!(text("{.items[}"), "{.items[} is not a JSONPath");
        assert_eq!(text("{.items"), "a `{` is not closed");
        assert_eq!(text("{range .items[*]}"), "a {range} has no {end}");
    }
}
