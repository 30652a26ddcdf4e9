//! The rules that give each pod its LocalQueue.

use berth_api::meta::{ObjectMeta, validate_labels};
use berth_api::{Map, ResourceList, SmolStr, documents};
use serde::Deserialize;

/// The first rule that matches a pod decides.
pub struct Mapping(Vec<Rule>);

// Unknown fields are refused, since a misspelt condition would match every pod.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Rule {
    r#match: Option<Match>,
    to_local_queue: SmolStr,
    skip: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Match {
    priority_class_name: SmolStr,
    labels: Option<Map<SmolStr>>,
    /// The pod must ask for some of each.
    resources: Option<Vec<SmolStr>>,
}

impl Mapping {
    /// `queues` has the LocalQueue for each value of the label.
    pub fn by_label(label: &str, queues: &[(String, String)]) -> Self {
        let rule = |(value, queue): &(String, String)| Rule {
            r#match: Some(Match { labels: Some([(label.into(), value.into())].into()), ..Match::default() }),
            to_local_queue: queue.into(),
            skip: false,
        };
        Self(queues.iter().map(rule).collect())
    }

    /// Reads YAML or JSON. The error names the rule and its field.
    pub fn read(content: &[u8]) -> Result<Self, String> {
        let mut rules = Vec::new();
        for document in documents::read_values(content).map_err(|error| error.to_string())? {
            for value in
                document.as_array().ok_or("expected a list of rules, each with match and toLocalQueue")?
            {
                let number = rules.len() + 1;
                if !value.is_object() {
                    return Err(format!("rule {number}: expected match, and toLocalQueue or skip"));
                }
                let rule: Rule =
                    documents::decode(value).map_err(|error| format!("rule {number}: {error}"))?;
                if rule.to_local_queue.is_empty() && !rule.skip {
                    return Err(format!("rule {number}: it needs toLocalQueue, or skip: true"));
                }
                let labels = rule.r#match.iter().flat_map(|it| &it.labels);
                if let Some(error) = labels.flat_map(|it| validate_labels(it, &"match.labels".into())).next()
                {
                    return Err(format!("rule {number}: {error}"));
                }
                rules.push(rule);
            }
        }
        if rules.is_empty() { Err("it holds no rule".to_owned()) } else { Ok(Self(rules)) }
    }

    /// Returns `None` for a pod that is to be skipped.
    pub(super) fn queue_for(
        &self,
        pod: &ObjectMeta,
        priority_class: &str,
        requests: &ResourceList,
    ) -> Result<Option<&SmolStr>, &'static str> {
        let matches = |it: &Match| {
            let has =
                |(key, value): (&SmolStr, &SmolStr)| pod.labels.get(key).map_or("", SmolStr::as_str) == value;
            (it.priority_class_name.is_empty() || it.priority_class_name == priority_class)
                && it.labels.iter().flatten().all(has)
                && it
                    .resources
                    .iter()
                    .flatten()
                    .all(|name| requests.get(name).is_some_and(|it| !it.is_zero()))
        };
        let rule = self
            .0
            .iter()
            .find(|rule| rule.r#match.as_ref().is_none_or(matches))
            .ok_or("no rule of the mapping matches it")?;
        Ok((!rule.skip).then_some(&rule.to_local_queue))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_about_resources_needs_some_of_each() {
        let rules =
            "[{match: {resources: [cpu, example.com/gpu]}, toLocalQueue: gpus}, {toLocalQueue: rest}]";
        let mapping = Mapping::read(rules.as_bytes()).unwrap();
        let queue = |requests: &str| {
            let requests = serde_json::from_str(requests).unwrap();
            mapping.queue_for(&ObjectMeta::default(), "", &requests).unwrap().unwrap().as_str()
        };
        assert_eq!(queue(r#"{"cpu": "1", "example.com/gpu": "2"}"#), "gpus");
        assert_eq!(queue(r#"{"cpu": "1", "example.com/gpu": "0"}"#), "rest");
        assert_eq!(queue(r#"{"example.com/gpu": "2"}"#), "rest");
    }
}
