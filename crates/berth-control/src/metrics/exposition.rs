//! One scrape, and its form in Prometheus' text format.

use std::fmt;
use std::fmt::{Display, Formatter, Write};
use std::sync::Arc;

use super::catalog::{Family, Kind};
use super::series::{Series, SeriesSet};

const LOCAL_PREFIX: &str = "kueue_local_queue_";

/// The figures of one moment. They are cheap to take, and slow to display: do that on another thread.
#[derive(Default)]
pub struct Metrics {
    pub(super) sections: Vec<Section>,
}

/// Series that share some labels.
pub(super) struct Section {
    pub(super) of_local_queue: bool,
    pub(super) labels: Labels,
    pub(super) series_set: Arc<SeriesSet>,
}

/// Labels as they are written between the braces.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn add(&mut self, name: impl Display, value: &str) {
        let _ = write!(self.0, "{}{name}=\"", if self.0.is_empty() { "" } else { "," });
        for character in value.chars() {
            match character {
                '\n' => self.0.push_str("\\n"),
                '"' | '\\' => self.0.extend(['\\', character]),
                _ => self.0.push(character),
            }
        }
        self.0.push('"');
    }
}

impl Display for Metrics {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let each =
            self.sections.iter().flat_map(|section| section.series_set.0.iter().map(move |it| (section, it)));
        let mut all: Vec<_> = each.collect();
        let group = |(section, series): &(&Section, &Series)| (series.metric, section.of_local_queue);
        all.sort_by_key(group);
        for members in all.chunk_by(|left, right| group(left) == group(right)) {
            let (metric, of_local_queue) = group(&members[0]);
            let family = metric.family();
            let name = match of_local_queue && !family.name.starts_with(LOCAL_PREFIX) {
                true => family.name.replacen("kueue_", LOCAL_PREFIX, 1),
                false => family.name.to_owned(),
            };
            let kind = match family.kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Histogram(_) => "histogram",
            };
            writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", family.help)?;
            for (section, series) in members {
                write_series(out, &name, family, section.labels.clone(), series)?;
            }
        }
        Ok(())
    }
}

fn write_series(
    out: &mut Formatter<'_>,
    name: &str,
    family: &Family,
    mut labels: Labels,
    series: &Series,
) -> fmt::Result {
    family.labels.iter().zip(&series.labels).for_each(|(label, value)| labels.add(label, value));
    let (Labels(labels), value) = (labels, Number(series.value));
    let Kind::Histogram(bounds) = family.kind else {
        return writeln!(out, "{name}{{{labels}}} {value}");
    };
    let mut count = 0;
    for (bound, within) in bounds.iter().chain(&[f64::INFINITY]).zip(&series.buckets) {
        count += within;
        writeln!(out, "{name}_bucket{{{labels},le=\"{}\"}} {count}", Number(*bound))?;
    }
    writeln!(out, "{name}_sum{{{labels}}} {value}\n{name}_count{{{labels}}} {count}")
}

struct Number(f64);

impl Display for Number {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.0 == f64::INFINITY { out.write_str("+Inf") } else { self.0.fmt(out) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::catalog::Metric;

    fn text(of_local_queue: bool, owner: &str, fill: impl FnOnce(&mut SeriesSet)) -> String {
        let (mut labels, mut series_set) = (Labels::default(), SeriesSet::default());
        labels.add("name", owner);
        fill(&mut series_set);
        Metrics { sections: vec![Section { of_local_queue, labels, series_set: Arc::new(series_set) }] }
            .to_string()
    }

    #[test]
    fn a_value_on_a_bound_is_within_it_and_buckets_add_up() {
        let text = text(true, "a", |series_set| {
            [1.0, 2.0, 1e6].into_iter().for_each(|wait| series_set.add(Metric::ReadyWait, &["gold"], wait));
        });
        let name = "kueue_local_queue_ready_wait_time_seconds";
        for (suffix, bound, value) in [
            ("bucket", r#",le="1""#, 1),
            ("bucket", r#",le="2.5""#, 2),
            ("bucket", r#",le="10240""#, 2),
            ("bucket", r#",le="+Inf""#, 3),
            ("sum", "", 1_000_003),
            ("count", "", 3),
        ] {
            let line = format!("{name}_{suffix}{{name=\"a\",priority_class=\"gold\"{bound}}} {value}\n");
            assert!(text.contains(&line), "no {line} in {text}");
        }
        assert_eq!(text.lines().count(), 2 + 15 + 2);
    }

    #[test]
    fn a_users_text_cannot_end_its_label_or_its_line() {
        let text =
            text(false, "a\"} 1\nfake{b=\"\\", |series_set| series_set.add(Metric::Finished, &[], 2.0));
        assert_eq!(text.lines().last(), Some(r#"kueue_finished_workloads{name="a\"} 1\nfake{b=\"\\"} 2"#));
    }
}
