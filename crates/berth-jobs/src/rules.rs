//! Applies a description to a job.

use std::borrow::Cow;

use berth_api::field::FieldError;
use berth_api::v1beta2::ReclaimablePod;
use berth_api::{Quantity, SmolStr};
use serde_json::{Map, Value, json};

use crate::cel::{Expression, Scope};
use crate::description::{PodSetRule, Rules};
use crate::job::{Outcome, Progress};
use crate::job_pod_set::{JobPodSet, MAX_POD_SETS, Ranks};
use crate::json;

/// What a template that runs something other than containers has in common with a pod's.
const SCHEDULING_FIELDS: [&str; 6] = [
    "affinity",
    "nodeSelector",
    "priorityClassName",
    "schedulingGates",
    "tolerations",
    "topologySpreadConstraints",
];

/// One pod set that a rule finds in a job.
struct Member<'a> {
    name: SmolStr,
    /// What the rule's `template` is relative to.
    base: String,
    scope: Scope<'a>,
}

fn holds(expression: Option<&Expression>, job: &Value) -> Result<bool, FieldError> {
    expression.map_or(Ok(false), |expression| expression.flag(job))
}

impl Rules {
    pub(crate) fn job_pod_sets<'a>(&self, job: &'a Value) -> Result<Vec<JobPodSet<'a>>, FieldError> {
        let mut job_pod_sets = Vec::new();
        for rule in &self.pod_sets {
            for member in rule.members(job)? {
                job_pod_sets.push(rule.job_pod_set(&member)?);
            }
        }
        Ok(job_pod_sets)
    }

    pub(crate) fn progress(&self, job: &Value) -> Result<Progress, FieldError> {
        for ending in &self.finished {
            if ending.when.flag(job)? {
                // A missing message must not keep quota from coming back.
                let message =
                    ending.message.as_ref().and_then(|it| it.text(job).ok()).unwrap_or_default().into();
                let outcome = Outcome { succeeded: ending.succeeded.flag(job)?, message };
                return Ok(Progress { outcome: Some(Box::new(outcome)), ..Progress::default() });
            }
        }
        let mut reclaimable = Vec::new();
        for (rule, expression) in
            self.pod_sets.iter().filter_map(|rule| Some((rule, rule.reclaimable.as_ref()?)))
        {
            // An error in the members is reported when the pod sets are read.
            for member in rule.members(job).unwrap_or_default() {
                reclaimable
                    .push(ReclaimablePod { count: expression.count(member.scope)?, name: member.name });
            }
        }
        Ok(Progress {
            active: holds(self.active.as_ref(), job)?,
            terminating: false,
            pods_ready: holds(self.ready.as_ref(), job)?,
            on_hold: holds(self.on_hold.as_ref(), job)?,
            reclaimable: reclaimable.into_iter().filter(|pods| pods.count > 0).collect(),
            ..Progress::default()
        })
    }

    /// A rule that cannot be evaluated refuses the job too.
    pub(crate) fn refusals(&self, job: &Value) -> Vec<FieldError> {
        let errors = self.refuse.iter().filter_map(|refusal| match refusal.when.flag(job) {
            Ok(applies) => {
                applies.then(|| FieldError::forbidden(json::path(&refusal.field.0), &refusal.message))
            }
            Err(fault) => Some(fault),
        });
        errors.collect()
    }

    /// If the rule cannot be evaluated, the job is queued.
    pub(crate) fn ignores(&self, job: &Value) -> bool {
        holds(self.ignore.as_ref(), job).unwrap_or(false)
    }

    pub(crate) fn pod_class<'a>(&self, job: &'a Value) -> Option<&'a str> {
        job.pointer(&self.priority_class.as_ref()?.0)?.as_str().filter(|name| !name.is_empty())
    }
}

impl PodSetRule {
    fn members<'a>(&self, job: &'a Value) -> Result<Vec<Member<'a>>, FieldError> {
        let all = match &self.each {
            None => vec![Member {
                name: self.name.clone().unwrap_or_default(),
                base: String::new(),
                scope: job.into(),
            }],
            Some(each) => self.items(job, &each.0)?,
        };
        let mut members = Vec::new();
        for member in all {
            if self.when.as_ref().map_or(Ok(true), |when| when.flag(member.scope))? {
                members.push(member);
            }
        }
        Ok(members)
    }

    fn items<'a>(&self, job: &'a Value, pointer: &str) -> Result<Vec<Member<'a>>, FieldError> {
        let (mut items, is_list): (Vec<_>, _) = match job.pointer(pointer) {
            None | Some(Value::Null) => (Vec::new(), false),
            Some(Value::Array(items)) => {
                ((0..).map(|index: usize| index.to_string()).zip(items).collect(), true)
            }
            Some(Value::Object(items)) => {
                (items.iter().map(|(key, item)| (key.clone(), item)).collect(), false)
            }
            Some(_) => return Err(FieldError::malformed(json::path(pointer), "must be a list or a map")),
        };
        items.retain(|(_, item)| !item.is_null());
        if items.len() > MAX_POD_SETS {
            return Err(FieldError::too_many(json::path(pointer), items.len(), MAX_POD_SETS));
        }
        items.sort_by_key(|(key, _)| self.order.iter().position(|first| first == key).unwrap_or(usize::MAX));
        let name_field =
            self.name_field.as_ref().map(|field| field.0.as_str()).or(is_list.then_some("/name"));
        let member = |(key, item): (String, &'a Value)| {
            let base = json::pointer_to(pointer, &key);
            let name = match name_field {
                None => key,
                Some(field) => json::read_within::<Option<String>>(item, &base, field)?.ok_or_else(|| {
                    FieldError::required(json::path(&format!("{base}{field}")), "names a pod set")
                })?,
            };
            Ok(Member { name: name.to_lowercase().into(), base, scope: Scope { job, item } })
        };
        items.into_iter().map(member).collect()
    }

    fn job_pod_set<'a>(
        &self,
        Member { name, base, scope }: &Member<'a>,
    ) -> Result<JobPodSet<'a>, FieldError> {
        let pointer = format!("{base}{}", self.template.0);
        let template = json::template(scope.job, &pointer)?;
        let template = match self.requests.is_empty() {
            true => Cow::Borrowed(template),
            false => Cow::Owned(self.with_requests(template, *scope)?),
        };
        let count =
            |expression: &Option<Expression>| expression.as_ref().map(|it| it.count(*scope)).transpose();
        let ranks = Ranks {
            index_label: self.index_label.clone(),
            sub_group_label: self.sub_group_label.clone(),
            sub_group_count: count(&self.sub_group_count)?,
        };
        Ok(JobPodSet { ranks, ..JobPodSet::new(name, &pointer, template, count(&self.count)?.unwrap_or(1)) })
    }

    fn with_requests(&self, template: &Value, scope: Scope) -> Result<Value, FieldError> {
        let mut requests = Map::new();
        for (resource, expression) in &self.requests {
            let amount = expression.text(scope)?;
            match amount.parse::<Quantity>() {
                Ok(quantity) if quantity.is_zero() => {}
                Ok(quantity) if !quantity.is_negative() => {
                    drop(requests.insert(resource.clone(), amount.into()))
                }
                _ => {
                    return Err(expression
                        .fault(&format!("gives {amount:?}, which is not a quantity of zero or more")));
                }
            }
        }
        let mut pod = json::pick(template, &["metadata"]);
        pod["spec"] = json::pick(&template["spec"], &SCHEDULING_FIELDS);
        pod["spec"]["containers"] = json!([{"name": "main", "resources": {"requests": requests}}]);
        Ok(pod)
    }
}
