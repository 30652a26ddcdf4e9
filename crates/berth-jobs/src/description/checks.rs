//! The checks of a description that need no job.

use berth_api::field::{FieldError, Path};
use berth_api::frameworks::Framework;
use berth_api::{GROUP, names};

use super::{Collection, PodSetRule, Rules};
use crate::cel::{Expression, ResultType};
use crate::job_pod_set::MAX_POD_SETS;

impl Collection {
    pub(super) fn check(&self) -> Vec<FieldError> {
        let (group, version) = self.api_version.split_once('/').unwrap_or_default();
        let of_crd = match group.contains('.') && group != GROUP {
            true => names::dns_subdomain(group).and(names::dns_1035_label(version)),
            false => Err("must be the group and version of a job's CRD, such as example.com/v1".to_owned()),
        };
        let new_kind = match Framework::ALL.iter().find(|it| it.group == group && it.kind == self.kind) {
            Some(it) => Err(format!("is built in; list {} in integrations.frameworks instead", it.name)),
            None => names::dns_1035_label(&self.kind.to_lowercase()),
        };
        let checks = [
            ("job.apiVersion", &self.api_version, of_crd),
            ("job.kind", &self.kind, new_kind),
            ("job.plural", &self.plural, names::dns_1035_label(&self.plural)),
        ];
        checks
            .into_iter()
            .filter_map(|(path, value, check)| Some(FieldError::invalid(path, value, check.err()?)))
            .collect()
    }
}

impl Rules {
    pub(crate) fn check(&mut self) -> Vec<FieldError> {
        let required = [("active", &self.active), ("ready", &self.ready)];
        let missing = required.into_iter().filter(|(_, expression)| expression.is_none());
        let mut errors: Vec<_> = missing.map(|(key, _)| FieldError::required(key, "")).collect();
        if self.pod_sets.len() > MAX_POD_SETS {
            errors.push(FieldError::too_many("podSets", self.pod_sets.len(), MAX_POD_SETS));
        }
        for (index, rule) in self.pod_sets.iter().enumerate() {
            errors.extend(rule.check(&Path::root("podSets").index(index)));
        }
        self.each_expression(|expression, _, result_type, has_item| {
            errors.extend(expression.check(result_type, has_item).err())
        });
        errors
    }

    /// Visits each expression with its path, its result type, and whether it may use `item`.
    pub(super) fn each_expression(&mut self, mut visit: impl FnMut(&mut Expression, Path, ResultType, bool)) {
        let mut visit = |expression: Option<&mut Expression>, place, result_type, has_item| {
            expression
                .into_iter()
                .zip([place])
                .for_each(|(expression, place)| visit(expression, place, result_type, has_item));
        };
        for (index, rule) in self.pod_sets.iter_mut().enumerate() {
            let (path, has_item) = (Path::root("podSets").index(index), rule.each.is_some());
            visit(rule.when.as_mut(), path.child("when"), ResultType::Flag, has_item);
            visit(rule.count.as_mut(), path.child("count"), ResultType::Count, has_item);
            visit(rule.reclaimable.as_mut(), path.child("reclaimable"), ResultType::Count, has_item);
            visit(rule.sub_group_count.as_mut(), path.child("subGroupCount"), ResultType::Count, has_item);
            for (resource, amount) in &mut rule.requests {
                visit(Some(amount), path.child("requests").key(resource), ResultType::Quantity, has_item);
            }
        }
        let flags = [
            ("active", &mut self.active),
            ("ready", &mut self.ready),
            ("onHold", &mut self.on_hold),
            ("ignore", &mut self.ignore),
        ];
        for (key, flag) in flags {
            visit(flag.as_mut(), key.into(), ResultType::Flag, false);
        }
        for (index, ending) in self.finished.iter_mut().enumerate() {
            let path = Path::root("finished").index(index);
            visit(Some(&mut ending.when), path.child("when"), ResultType::Flag, false);
            visit(Some(&mut ending.succeeded), path.child("succeeded"), ResultType::Flag, false);
            visit(ending.message.as_mut(), path.child("message"), ResultType::Text, false);
        }
        for (index, refusal) in self.refuse.iter_mut().enumerate() {
            visit(
                Some(&mut refusal.when),
                Path::root("refuse").index(index).child("when"),
                ResultType::Flag,
                false,
            );
        }
    }
}

impl PodSetRule {
    fn check(&self, path: &Path) -> Vec<FieldError> {
        let mut errors = Vec::new();
        if self.name.is_some() == self.each.is_some() {
            errors.push(FieldError::malformed(path, "must have either name or each"));
        }
        if self.each.is_none() && (self.name_field.is_some() || !self.order.is_empty()) {
            errors.push(FieldError::malformed(path, "nameField and order need each"));
        }
        let mut check = |key: &str, text: Option<&str>, rule: fn(&str) -> Result<(), String>| {
            errors.extend(
                text.map(rule)
                    .and_then(Result::err)
                    .map(|cause| FieldError::invalid(path.child(key), text, cause)),
            );
        };
        check("name", self.name.as_deref(), names::dns_label);
        check("indexLabel", self.index_label.as_deref(), names::qualified_name);
        check("subGroupLabel", self.sub_group_label.as_deref(), names::qualified_name);
        self.requests.keys().for_each(|resource| check("requests", Some(resource), names::qualified_name));
        errors
    }
}
