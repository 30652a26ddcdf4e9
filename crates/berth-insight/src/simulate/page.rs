//! A simulation as one page that needs no other file and runs no script.

use std::collections::BTreeSet;

use super::accumulator::Slice;
use super::plot::{Unit, escaped, figure};
use super::{Outcome, Simulation};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; overflow-wrap: anywhere }
div { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .6rem; border-bottom: 1px solid #8884; text-align: left }
th { font-size: .75rem }
figure { margin: 2rem 0 }
figcaption { font-weight: 600 }
svg text { font-size: 11px; fill: currentColor }
polyline { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linejoin: round }
.grid { stroke: #8884 }
.line0 { color: #2f7ed8 }
.line1 { color: #d9730d; stroke-dasharray: 5 2 }
</style>
"#;

pub fn page(trace: &str, simulation: &Simulation) -> String {
    let (title, outcomes) = (format!("Simulation of {}", escaped(trace)), &simulation.configurations);
    let legend = outcomes.iter().zip(["━━", "╍╍"]).enumerate().map(|(index, (outcome, stroke))| {
        format!(r#"<b class="line{index}">{stroke} {}</b> "#, escaped(&outcome.name))
    });
    let mut page = format!("{HEAD}<title>{title}</title>\n<h1>{title}</h1>\n{}", table(simulation));
    for note in simulation.notes() {
        page += &format!("<p>{}</p>\n", escaped(&note));
    }
    page += &format!("<p>{}</p>\n", legend.collect::<String>());
    let shares = |outcome: &Outcome| {
        (1..=100_u8)
            .map(|percent| (outcome.total.percentile(percent.into()) as f64, percent.into()))
            .collect()
    };
    let lines: Vec<_> = outcomes.iter().map(shares).collect();
    page += &figure("Jobs that waited no longer than", (Unit::SecondsByRatio, Unit::Percent), &lines);
    page +=
        &figure("Jobs waiting", (Unit::Seconds, Unit::Count), &over_time(outcomes, |_, slice| slice.waiting));
    for resource in outcomes.iter().flat_map(|it| it.total.utilisation.keys()).collect::<BTreeSet<_>>() {
        let used = |outcome: &Outcome, slice: &Slice| {
            let quota = outcome.timeline.quota.get(resource).filter(|quota| !quota.is_zero());
            // Rounding must not lift a full cluster over the top of the plot.
            quota.zip(slice.usage.get(resource)).map_or(0.0, |(quota, used)| 99.999 * used / quota.to_f64())
        };
        page += &figure(
            &format!("Quota of {resource} in use"),
            (Unit::Seconds, Unit::Percent),
            &over_time(outcomes, used),
        );
    }
    let lossy = outcomes.iter().flat_map(|it| it.total.lost_hours.keys());
    for resource in lossy.filter(|it| !berth_control::counts_bytes(it)).collect::<BTreeSet<_>>() {
        let lost =
            |_: &Outcome, slice: &Slice| slice.lost_hours.get(resource).unwrap_or(&0.0) * slice.seconds;
        page += &figure(
            &format!("Hours of {resource} lost so far"),
            (Unit::Seconds, Unit::Count),
            &over_time(outcomes, lost),
        );
    }
    page + "</html>\n"
}

fn over_time(outcomes: &[Outcome], sum: impl Fn(&Outcome, &Slice) -> f64) -> Vec<Vec<(f64, f64)>> {
    let line = |outcome: &Outcome| {
        let width = outcome.timeline.slice_seconds as f64;
        let point = |(index, slice): (u32, &Slice)| {
            (f64::from(index) * width + slice.seconds / 2.0, sum(outcome, slice) / slice.seconds)
        };
        (0..).zip(&outcome.timeline.slices).map(point).collect()
    };
    outcomes.iter().map(line).collect()
}

fn table(simulation: &Simulation) -> String {
    let rows = simulation.table().into_iter().enumerate().map(|(index, row)| {
        let tag = if index == 0 { "th" } else { "td" };
        let cells = row.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell)));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    });
    format!("<div><table>\n{}</table></div>\n", rows.collect::<String>())
}
