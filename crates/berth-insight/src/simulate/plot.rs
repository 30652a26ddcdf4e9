//! Line plots as inline SVG.

const WIDTH: f64 = 640.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 64.0;
const TOP: f64 = 12.0;

/// Escapes text for HTML.
pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Count,
    Percent,
    Seconds,
    /// A logarithmic scale from one second up, so that minutes and weeks both show.
    SecondsByRatio,
}

impl Unit {
    fn position(self, value: f64) -> f64 {
        if matches!(self, Self::SecondsByRatio) { value.max(1.0).log10() } else { value }
    }

    #[expect(clippy::cast_possible_truncation, reason = "ticks are whole seconds")]
    fn label(self, value: f64) -> String {
        match self {
            Self::Count => format!("{value}"),
            Self::Percent => format!("{value}%"),
            Self::Seconds | Self::SecondsByRatio => crate::span(value as i64),
        }
    }

    /// Round values, from the origin to one that is no less than `most`.
    fn ticks(self, most: f64) -> Vec<f64> {
        const TIMES: [f64; 9] = [1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0, 604_800.0, 2_592_000.0];
        if matches!(self, Self::SecondsByRatio) {
            let ladder = TIMES.into_iter().chain((1..12).map(|power| 86_400.0 * 30.0 * 10_f64.powi(power)));
            let count = ladder.clone().take_while(|tick| *tick < most).count().max(1);
            return ladder.take(count + 1).collect();
        }
        let unit = match self {
            Self::Seconds => {
                [86_400.0, 3600.0, 60.0].into_iter().find(|unit| most >= 3.0 * unit).unwrap_or(1.0)
            }
            _ => 1.0,
        };
        let steps = (0..40).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| unit * digit * 10_f64.powi(power)));
        let step = steps.into_iter().find(|step| most <= 6.0 * step).unwrap_or(most);
        (0..=6)
            .map(|index| f64::from(index) * step)
            .take_while(|tick| *tick < most.max(step) + step)
            .collect()
    }
}

/// The lines take the classes `line0`, `line1` and so on.
pub(super) fn figure(title: &str, (across, up): (Unit, Unit), lines: &[Vec<(f64, f64)>]) -> String {
    let most = |part: fn(&(f64, f64)) -> f64| lines.iter().flatten().map(part).fold(0.0, f64::max);
    let (columns, rows) = (across.ticks(most(|point| point.0)), up.ticks(most(|point| point.1)));
    let part =
        |unit: Unit, ticks: &[f64], value| unit.position(value) / unit.position(ticks[ticks.len() - 1]);
    let x = |value| LEFT + WIDTH * part(across, &columns, value);
    let y = |value| TOP + HEIGHT * (1.0 - part(up, &rows, value));
    let title = escaped(title);
    let mut svg = format!(
        r#"<figure><figcaption>{title}</figcaption><svg viewBox="0 0 730 240" role="img" aria-label="{title}">"#
    );
    for &tick in &rows {
        let (y, label) = (y(tick), up.label(tick));
        svg += &format!(
            r#"<path class="grid" d="M{LEFT} {y:.1}h{WIDTH}"/><text x="56" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#
        );
    }
    for &tick in &columns {
        svg += &format!(
            r#"<text x="{:.1}" y="232" text-anchor="middle">{}</text>"#,
            x(tick),
            across.label(tick)
        );
    }
    for (index, line) in lines.iter().enumerate() {
        let points: Vec<_> =
            line.iter().map(|&(across, up)| format!("{:.1},{:.1}", x(across), y(up))).collect();
        svg += &format!(r#"<polyline class="line{index}" points="{}"/>"#, points.join(" "));
    }
    svg + "</svg></figure>\n"
}
