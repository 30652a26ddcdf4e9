//! Each story sets up one rule beside any others, and checks what that rule promises.

use berth_testbed::fixtures::{self, With, named};
use serde_json::{Value, json};

use super::{GRACE, Run, SLACK};
use crate::checkers::{Checker, Verdict, require};

/// The cohort's rules. A time of 0 is not set.
#[derive(Clone, Copy, Debug)]
struct Mix {
    notice: i64,
    min_runtime: i64,
    backfills: bool,
    ages: bool,
}

/// Returns a Job of one-core pods that runs for that long, within a limit just above it.
fn job(name: &str, queue: &str, pods: i64, seconds: i64) -> Value {
    let mut job = fixtures::job(name, queue, pods)
        .annotated("berth/sandbox-runtime", &format!("{seconds}s"))
        .labelled("kueue.x-k8s.io/max-exec-time-seconds", &(seconds + SLACK).to_string());
    job["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(GRACE);
    job
}

impl Run {
    pub(super) async fn tell_a_story(&mut self) -> (Checker, Verdict) {
        use Checker::{Aging, Backfill, Guarantee, Reservations};
        let story = self.random.one_of([Guarantee, Guarantee, Backfill, Aging, Reservations]);
        let mix = Mix {
            notice: self.random.one_of([0, 15, 30]),
            min_runtime: self.random.one_of([0, 0, 20]),
            backfills: story == Backfill || self.random.percent(50),
            ages: story == Aging || self.random.percent(40),
        };
        let cohort = named("Cohort", "lab")
            .annotated("berth/preemption-notice", &format!("{}s", mix.notice))
            .annotated("berth/reclaim-min-runtime", &format!("{}s", mix.min_runtime))
            .annotated("berth/backfill", &mix.backfills.to_string())
            .annotated(
                "berth/aging",
                &format!("step: {}, every: 5s, max: 1000", if mix.ages { 10 } else { 0 }),
            );
        self.cluster.create(cohort).await;
        let verdict = match story {
            Guarantee => self.an_owner_takes_its_quota_back(mix).await,
            Backfill => self.fillers_do_not_delay_the_first().await,
            Aging => self.waiting_outweighs_priority_in_time().await,
            _ => self.a_window_is_kept_for_its_owner().await,
        };
        (story, verdict.map_err(|fault| format!("{fault}, under {mix:?}")))
    }

    /// Returns the second of the submission.
    async fn submit(&mut self, job: Value) -> i64 {
        self.cluster.create(job).await;
        self.now()
    }

    async fn pause(&mut self, seconds: std::ops::RangeInclusive<i64>) {
        let seconds = self.random.number(seconds);
        self.watch_until(self.now() + seconds).await;
    }

    fn starts_by(&self, job: &str, second: i64) -> Verdict {
        let start = self.held.get(job).map(|held| held.from);
        require!(
            start.is_some_and(|start| start <= second),
            "{job} starts at {start:?}, and was due by {second}"
        );
        Ok(())
    }

    async fn an_owner_takes_its_quota_back(&mut self, mix: Mix) -> Verdict {
        let (cores, shutdown) = (self.random.number(4..=6), self.random.one_of([0, 0, 12]));
        let has_wide_job = self.random.percent(60);
        let is_strict = !has_wide_job && self.random.percent(30);
        let strategy = if is_strict { "StrictFIFO" } else { "BestEffortFIFO" };
        let spec = json!({"preemption": {"reclaimWithinCohort": "Any"}, "queueingStrategy": strategy});
        self.queue("owner", cores + 1, json!({"spec": spec})).await;
        self.queue("guest", 0, json!({})).await;
        self.submit(job("holder", "owner", 1, 5000)).await;
        self.pause(1..=1).await;
        // More borrowers wait than fit, so whatever comes free is contested.
        for index in 0..cores + 2 {
            let mut borrower =
                job(&format!("borrower-{index}"), "guest", self.random.one_of([1, 1, 2]), 4000);
            borrower["spec"]["template"]["metadata"]["annotations"]["berth/sandbox-shutdown"] =
                json!(format!("{shutdown}s"));
            self.submit(borrower).await;
        }
        self.pause(2..=4).await;
        if has_wide_job {
            self.submit(job("wide", "owner", cores + 1, 100)).await;
            self.pause(2..=2).await;
        }
        let (mut due, mut left) = (Vec::new(), cores);
        while left > 0 {
            let (name, pods) = (format!("sweep-{left}"), self.random.one_of([1, 1, 1, 2]).min(left));
            let submitted = self.submit(job(&name, "owner", pods, 300)).await;
            due.push((name, submitted + mix.min_runtime + mix.notice + shutdown + SLACK));
            left -= pods;
            self.pause(0..=1).await;
        }
        self.watch_until(due.iter().map(|(_, second)| *second).max().unwrap_or(0)).await;
        due.iter().try_for_each(|(name, second)| self.starts_by(name, *second))
    }

    async fn fillers_do_not_delay_the_first(&mut self) -> Verdict {
        self.queue("owner", 4, json!({})).await;
        let runtime = self.random.number(40..=60);
        let booked = self.submit(job("holder", "owner", 2, runtime)).await + runtime + SLACK + GRACE;
        self.pause(1..=2).await;
        self.submit(job("wide", "owner", 4, 10)).await;
        self.pause(2..=2).await;
        let brief = self.submit(job("brief", "owner", 1, 5)).await;
        for index in 0..6 {
            let (pods, seconds) = (self.random.number(1..=2), self.random.one_of([5, 20, 200]));
            self.pause(1..=6).await;
            self.submit(job(&format!("filler-{index}"), "owner", pods, seconds)).await;
        }
        self.watch_until(booked + SLACK).await;
        self.starts_by("brief", brief + SLACK).and(self.starts_by("wide", booked + SLACK))
    }

    /// Ten seconds of waiting are worth as much as the class `high`.
    async fn waiting_outweighs_priority_in_time(&mut self) -> Verdict {
        self.queue("owner", 1, json!({})).await;
        let end = self.submit(job("holder", "owner", 1, 30)).await + 30;
        self.pause(1..=1).await;
        self.submit(job("patient", "owner", 1, 100)).await;
        let is_late = self.random.percent(50);
        self.pause(if is_late { 17..=24 } else { 0..=3 }).await;
        self.submit(job("urgent", "owner", 1, 100).labelled("kueue.x-k8s.io/priority-class", "high")).await;
        self.watch_until(end + SLACK).await;
        self.starts_by(if is_late { "patient" } else { "urgent" }, end + SLACK)
    }

    async fn a_window_is_kept_for_its_owner(&mut self) -> Verdict {
        let (from, until) = (self.now() + 60, self.now() + 80);
        let time = |second| {
            self.cluster.embedded.sandbox().now() + jiff::SignedDuration::from_secs(second - self.now())
        };
        let [first, last] = [from, until].map(|second| berth_api::Time::truncated(time(second)));
        let window = json!([{"from": first, "until": last, "flavor": "plain", "resources": {"cpu": 3}}]);
        self.queue("owner", 3, json!({}).annotated("berth/reservations", &window.to_string())).await;
        self.queue("guest", 0, json!({})).await;
        let brief = self.submit(job("guest-brief", "guest", 1, 5)).await;
        for index in 0..6 {
            let seconds = self.random.one_of([5, 20, 200]);
            self.pause(1..=9).await;
            self.submit(job(&format!("guest-{index}"), "guest", 1, seconds)).await;
        }
        self.watch_until(from + 2).await;
        let lesson = self.submit(job("lesson", "owner", 2, 5)).await;
        self.watch_until(until + SLACK).await;
        for (name, held) in self.held.iter().filter(|(name, _)| name.starts_with("guest")) {
            let is_outside = held.until.is_some_and(|end| end <= from + 1) || held.from >= until - 1;
            require!(is_outside, "{name} has {held:?} in a window from {from} until {until}");
        }
        self.starts_by("guest-brief", brief + SLACK).and(self.starts_by("lesson", lesson + SLACK))
    }
}
