//! A small language for scenarios. Each line is a verb, a name and options.
//!
//! Amounts are `cpu=4` in the flavor `default`, or `spot/cpu=4`. A quota may go on with
//! `,borrow=N` and `,lend=N`. `gpu` is a resource group of its own. A `+` starts another pod set.
//! The clock reads 1000 until a `clock` line, and `rules` are those of [`crate::time::rules`].
//! The engine runs at each `run` and at the end; `run loud` also prints its refusals.

use std::collections::BTreeMap;
use std::fmt::Write;

use berth_engine::*;
use expect_test::Expect;

pub(crate) fn check(script: &str, expected: Expect) {
    let mut runner = Runner::default();
    runner.reset(Settings::default());
    for line in script.lines().chain(["run"]) {
        if let Some((verb, rest)) = line.split_whitespace().collect::<Vec<_>>().split_first() {
            runner.step(verb, Words(rest));
        }
    }
    expected.assert_eq(&runner.output);
}

#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(pub(crate) &'a [&'a str]);

impl<'a> Words<'a> {
    pub(crate) fn has(self, flag: &str) -> bool {
        self.0.contains(&flag)
    }

    pub(crate) fn get<T: std::str::FromStr>(self, key: &str) -> Option<T> {
        let value = self.0.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.parse().ok().unwrap())
    }

    fn pairs(self, prefix: &str) -> Vec<(Name, Name)> {
        let pairs = self.0.iter().filter_map(|word| word.strip_prefix(prefix)?.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// Flavor, resource, and what follows the `=`.
    pub(crate) fn amounts(self) -> impl Iterator<Item = (Name, Name, &'a str)> {
        self.0.iter().filter_map(|word| {
            let (key, value) = word.split_once('=')?;
            let (flavor, resource) = key.split_once('/').unwrap_or(("default", key));
            ["cpu", "memory", "gpu", "pods"]
                .contains(&resource)
                .then(|| (flavor.into(), resource.into(), value))
        })
    }

    fn groups(self) -> Vec<ResourceGroup> {
        let mut groups = vec![ResourceGroup::default(); 2];
        for (flavor, resource, value) in self.amounts() {
            let group = &mut groups[usize::from(resource == "gpu")];
            let terms: Vec<_> = value.split(',').collect();
            let (borrowing_limit, lending_limit) = (Words(&terms).get("borrow"), Words(&terms).get("lend"));
            group.resources.push(resource.clone());
            if group.flavors.last().is_none_or(|last| last.flavor != flavor) {
                group.flavors.push(FlavorQuotas { flavor, quotas: Vec::new() });
            }
            let quota =
                Quota { resource, nominal: terms[0].parse().unwrap(), borrowing_limit, lending_limit };
            group.flavors.last_mut().unwrap().quotas.push(quota);
        }
        groups
    }

    fn victims(self, key: &str) -> Victims {
        match self.get::<Name>(key).as_deref() {
            None => Victims::Never,
            Some("lower") => Victims::LowerPriority,
            Some("newer") => Victims::LowerOrNewerEqualPriority,
            Some("any") => Victims::Any,
            Some(other) => panic!("no policy {other}"),
        }
    }

    fn settings(self) -> Settings {
        let only = |strategy, flag| self.has(flag).then(|| vec![strategy]);
        Settings {
            fair_sharing: (self.has("fair").then(Vec::new))
                .or(only(FairStrategy::LessThanOrEqualToFinalShare, "fair-final"))
                .or(only(FairStrategy::LessThanInitialShare, "fair-initial")),
            ignore_undeclared: self.has("ignore-undeclared"),
            block_admission: self.has("block"),
            partial_admission: !self.has("no-partial"),
            flavor_fungibility: !self.has("no-fungibility"),
            priority_sorting_within_cohort: !self.has("no-priority-sorting"),
            age_margin_seconds: self.get("age-margin").unwrap_or(0),
            preemptors_first: self.has("preemptors-first"),
            seeks_victims_again: self.has("seek-again"),
            own_victims_first: self.has("own-first"),
            refills: self.has("refill"),
            ..Settings::default()
        }
    }

    fn flavor(self) -> Flavor {
        let taint = |(key, value)| Taint { key, value, effect: "NoSchedule".into() };
        let taints = self.pairs("taint:").into_iter().map(taint).collect();
        Flavor { topology: None, node_labels: self.pairs("label:"), taints, tolerations: self.tolerations() }
    }

    fn tolerations(self) -> Vec<Toleration> {
        let toleration = |(key, value)| Toleration { key, value, ..Toleration::default() };
        self.pairs("tolerate:").into_iter().map(toleration).collect()
    }

    /// `rule=spot` lets every Workload preempt those in its tree that have `class=spot`.
    fn rules(self) -> Vec<PreemptionRule> {
        let rule = |class: Name| {
            let labels =
                vec![Requirement { key: "class".into(), operator: "In".into(), values: vec![class] }];
            let candidates =
                vec![CandidateSelector { scope: CandidateScope::Tree, labels, ..Default::default() }];
            let trigger =
                if self.has("only-for-nodes") { Trigger::LacksOnlyNodes } else { Trigger::LacksQuota };
            PreemptionRule { candidates, trigger, ..Default::default() }
        };
        self.get("rule").map(rule).into_iter().collect()
    }

    fn queue(self) -> Queue {
        Queue {
            placed_later: Vec::new(),
            preemption_rules: self.rules(),
            cohort: self.get("cohort"),
            groups: self.groups(),
            weight: self.get("weight").unwrap_or(1.0),
            active: !self.has("inactive"),
            strict_fifo: self.has("strict"),
            orders_by_usage: self.has("by-usage"),
            within_queue: self.victims("within"),
            reclaim: self.victims("reclaim"),
            borrow_within_cohort: self
                .get("borrowing-up-to")
                .map(|max| BorrowWithinCohort { max_priority: Some(max) }),
            try_next_when_borrowing: self.has("next-if-borrowing"),
            try_next_when_preempting: !self.has("stop-if-preempting"),
            prefers_preemption: self.has("prefer-preemption"),
        }
    }

    fn pod_set(self, name: &str) -> PodSet {
        let term = |(key, test): (Name, Name)| {
            let mut words = test.split(',').map(Name::new);
            vec![Requirement { key, operator: words.next().unwrap(), values: words.collect() }]
        };
        PodSet {
            topology: None,
            name: name.into(),
            count: self.get("count").unwrap_or(1),
            min_count: self.get("min"),
            requests: self.amounts().map(|(_, resource, value)| (resource, value.parse().unwrap())).collect(),
            placement: Placement {
                tolerations: self.tolerations(),
                node_selector: self.pairs("select:"),
                required_terms: self.pairs("term:").into_iter().map(term).collect(),
            },
            only_flavors: self.get("only").into_iter().collect(),
            group: self.get("group"),
            inheritance: self.get("replaces").map(|from| {
                let held = |(key, amount): (Name, Name)| {
                    let (flavor, resource) = key.split_once('/').unwrap_or(("default", &key));
                    Usage {
                        flavor: flavor.into(),
                        resource: resource.into(),
                        amount: amount.parse().unwrap(),
                    }
                };
                Box::new(Inheritance {
                    topology_assignment: None,
                    from,
                    usage: self.pairs("holds:").into_iter().map(held).collect(),
                })
            }),
        }
    }
}

#[derive(Default)]
struct Runner {
    engine: Engine,
    ids: BTreeMap<Name, WorkloadId>,
    /// By id. The uid is the name.
    workloads: Vec<(Waiting, Holding)>,
    output: String,
    now: Seconds,
}

impl Runner {
    fn reset(&mut self, settings: Settings) {
        self.engine = Engine::new(settings);
        self.now = Seconds(1000);
        for flavor in ["default", "spot", "reserved"] {
            self.engine.set_flavor(flavor, Some(Flavor::default()));
        }
    }

    fn step(&mut self, verb: &str, words: Words) {
        let name = words.0.first().copied().unwrap_or_default();
        let kept = !words.has("deleted");
        match verb {
            "settings" => self.reset(words.settings()),
            "flavor" => self.engine.set_flavor(name, kept.then(|| words.flavor())),
            "queue" => self.engine.set_queue(name, kept.then(|| words.queue())),
            "cohort" => {
                let weight = words.get("weight").unwrap_or(1.0);
                let cohort = Cohort { parent: words.get("parent"), groups: words.groups(), weight };
                self.engine.set_cohort(name, kept.then_some(cohort));
            }
            "usage" => self.engine.set_local_queue_usage(name, words.get("is").unwrap()),
            "submit" | "hold" => self.add(name, words, verb == "hold"),
            "rules" => {
                self.engine.set_rules(crate::time::scope(name, words), crate::time::rules(words));
            }
            "spent" => self.engine.set_spending(&name.into(), &crate::time::spending(words)),
            "price" => {
                let price = |(from, price): (Name, Name)| Price {
                    from: Seconds(from.parse().unwrap()),
                    per_hour: vec![("cpu".into(), price.parse().unwrap())],
                };
                self.engine.set_prices(name, Prices(words.pairs("").into_iter().map(price).collect()));
            }
            "clock" => {
                self.run(false);
                self.now = Seconds(name.parse().unwrap());
                writeln!(self.output, "at {name}").unwrap();
            }
            "run" => self.run(words.has("loud")),
            "show" => self.show(name, words.0[1]),
            _ => self.update(verb, name),
        }
    }

    fn add(&mut self, name: &str, words: Words, holds: bool) {
        let fresh = u32::try_from(self.workloads.len()).unwrap();
        let id = *self.ids.entry(name.into()).or_insert(WorkloadId(fresh));
        let identity = Identity {
            user: words.get("user").unwrap_or_default(),
            uid: name.into(),
            priority: words.get("priority").unwrap_or(0),
            queued_at: Seconds(words.get("at").unwrap_or(id.0.into())),
            local_queue: words.get("from").unwrap_or_default(),
            run: words.get("limit"),
            traits: words
                .get("class")
                .map(|class| Traits { labels: vec![("class".into(), class)], ..Traits::default() }.into()),
        };
        let queue: Name = words.get("in").unwrap();
        let parts = words.0.split(|word| *word == "+").filter(|_| !words.has("empty"));
        let pod_sets =
            parts.zip(["main", "second", "third"]).map(|(part, name)| Words(part).pod_set(name)).collect();
        let obstacle = words.has("foreign").then_some(Obstacle::NamespaceMismatch);
        let obstacle = obstacle.or(words.get("invalid").map(Obstacle::Invalid));
        let waiting = Waiting { identity: identity.clone(), queue: queue.clone(), pod_sets, obstacle };
        let usage = |(flavor, resource, value): (_, _, &str)| Usage {
            flavor,
            resource,
            amount: value.parse().unwrap(),
        };
        let (usage, reserved_at) = (words.amounts().map(usage).collect(), identity.queued_at);
        let mut holding =
            Holding { identity, queue, usage, reserved_at, pods_ready: true, ..Holding::default() };
        holding.run_times = crate::time::run_times(&holding);
        if id.0 == fresh {
            self.workloads.push(Default::default());
        }
        self.workloads[id.0 as usize] = (waiting, holding);
        self.update(if holds { "ready" } else { "requeue" }, name);
    }

    fn update(&mut self, verb: &str, name: &str) {
        let id = self.ids[name];
        let (waiting, holding) = self.workloads[id.0 as usize].clone();
        match verb {
            "finish" => self.engine.remove(id),
            "requeue" => self.engine.set_waiting(id, waiting),
            "ready" => self.engine.set_holding(id, holding),
            _ => panic!("no verb {verb}"),
        }
    }

    fn name(&self, id: WorkloadId) -> &Name {
        &self.workloads[id.0 as usize].0.identity.uid
    }

    fn show(&mut self, what: &str, name: &str) {
        let engine = &self.engine;
        let answer = match what {
            "why" => engine.why_waiting(self.ids[name]).map_or("-".into(), |refusal| message(&refusal)),
            "refusal" => format!("{:?}", engine.why_waiting(self.ids[name]).unwrap()),
            "order" => {
                format!("{:?}", Vec::from_iter(engine.waiting_in_order(name).iter().map(|&id| self.name(id))))
            }
            "deadline" => format!("{:?}", engine.next_deadline().map(|time| time.0)),
            "starts" | "bounds" => {
                let expected_run = |id: WorkloadId| {
                    let (waiting, holding) = &self.workloads[id.0 as usize];
                    let elapsed = if engine.is_waiting(id) { 0 } else { self.now.0 - holding.reserved_at.0 };
                    ExpectedRun {
                        remaining: waiting.identity.run.map(|run| i64::from(run.get()) - elapsed),
                        stopping: 0,
                    }
                };
                let starts = engine
                    .start_estimator(name, |_| true)
                    .map(|it| it.estimate_starts(self.now, what == "bounds", expected_run))
                    .unwrap_or_default();
                format!("{:?}", Vec::from_iter(starts.iter().map(|(id, start)| (self.name(*id), start.0))))
            }
            "exhausted" => format!("{:?}", engine.exhausted_budget(self.ids[name]).map(|(scope, _)| scope)),
            "counts" => format!("{:?}", engine.waiting_counts(name)),
            "share" => format!("{:?}", engine.queue_share(name).or(engine.cohort_share(name))),
            "path" => format!("{:?}, cycle {:?}", engine.cohort_path(name), engine.cohort_cycle(name)),
            "totals" => format!("{:?} among {:?}", engine.cohort_totals(name), engine.cohort_names()),
            _ => panic!("cannot show {what}"),
        };
        writeln!(self.output, "{what} {name}: {answer}").unwrap();
    }

    fn run(&mut self, loud: bool) {
        let mut cycles = 0;
        while self.engine.cycle(self.now) {
            cycles += 1;
            assert!(cycles < 1000, "never comes to rest");
            while let Some(decision) = self.engine.poll_decision() {
                if loud || !matches!(decision, Decision::Refuse { .. }) {
                    let line = self.record(decision);
                    writeln!(self.output, "{line}").unwrap();
                }
            }
        }
        assert_eq!(self.engine.poll_decision(), None);
        if loud {
            writeln!(self.output, "at rest after {cycles} cycles").unwrap();
        }
    }

    fn record(&mut self, decision: Decision) -> String {
        match decision {
            Decision::Reserve { workload, reservation } => {
                let usage = reservation.pod_sets.iter().flat_map(|pod_set| pod_set.usage.clone()).collect();
                let holding = &mut self.workloads[workload.0 as usize].1;
                (holding.usage, holding.reserved_at) = (usage, self.now);
                holding.run_times = crate::time::run_times(holding);
                let pod_sets: Vec<_> = reservation.pod_sets.iter().map(describe).collect();
                format!("admit {}:{}", self.name(workload), pod_sets.join(" +"))
            }
            Decision::Preempt { victim, by, reason } => {
                format!("preempt {} for {}: {reason:?}", self.name(victim), self.name(by))
            }
            Decision::Shrink { .. } => panic!("no holder here is elastic"),
            Decision::Refuse { workload, refusal, evaluated: true } => {
                format!("refuse {}: {}", self.name(workload), message(&refusal))
            }
            Decision::Refuse { workload, .. } => format!("refuse {} likewise", self.name(workload)),
        }
    }
}

fn describe(pod_set: &PodSetReservation) -> String {
    let count = (pod_set.count != 1).then(|| format!(" count={}", pod_set.count));
    let usage =
        pod_set.usage.iter().map(|each| format!(" {}/{}={}", each.flavor, each.resource, each.amount));
    count.into_iter().chain(usage).collect::<String>().replace("default/", "")
}

fn message(refusal: &Refusal) -> String {
    refusal.message(&|_, amount| amount.to_string())
}
