//! Log lines on standard error, with the keys and flags of Kueue's logger.

use std::io::Write;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

#[derive(Debug, Args)]
#[command(next_help_heading = "Logging")]
pub(crate) struct LogFlags {
    /// error, panic, info, debug, or a number above 0; from 3 on it means debug
    #[arg(long, value_name = "LEVEL", value_parser = level)]
    zap_log_level: Option<LevelFilter>,
    #[arg(long, value_name = "FORMAT")]
    zap_encoder: Option<Encoder>,
    /// Default to the console format and the debug level
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true",
          value_parser = clap::builder::BoolishValueParser::new())]
    zap_devel: Option<bool>,
    /// Accepted for compatibility: Berth logs no stack traces
    #[arg(long, value_name = "LEVEL", value_parser = ["info", "error", "panic"], ignore_case = true)]
    zap_stacktrace_level: Option<String>,
    #[arg(long, value_name = "FORMAT", default_value = "rfc3339nano")]
    zap_time_encoding: TimeEncoding,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Encoder {
    Json,
    Console,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
#[value(rename_all = "lower")]
enum TimeEncoding {
    Epoch,
    Millis,
    #[value(alias = "nano")]
    Nanos,
    Iso8601,
    Rfc3339,
    Rfc3339Nano,
}

/// Kueue's install passes 2, which must not mean a line for every event.
fn level(text: &str) -> Result<LevelFilter, String> {
    match (text.to_lowercase().as_str(), text.parse::<u32>()) {
        ("panic", _) => Ok(LevelFilter::OFF),
        ("error", _) => Ok(LevelFilter::ERROR),
        ("info", _) | (_, Ok(1 | 2)) => Ok(LevelFilter::INFO),
        ("debug", _) | (_, Ok(3..)) => Ok(LevelFilter::DEBUG),
        _ => Err("must be error, panic, info, debug, or a number above 0".to_owned()),
    }
}

pub(crate) fn start(flags: &LogFlags) {
    let (level, encoder) = match flags.zap_devel {
        Some(true) => (LevelFilter::DEBUG, Encoder::Console),
        _ => (LevelFilter::INFO, Encoder::Json),
    };
    let lines = Lines { encoder: flags.zap_encoder.unwrap_or(encoder), time: flags.zap_time_encoding };
    install(flags.zap_log_level.unwrap_or(level), lines);
}

/// Starts logging for a command that has a manager inside, and output of its own.
pub(crate) fn start_with_warnings_only() {
    install(LevelFilter::WARN, Lines { encoder: Encoder::Console, time: TimeEncoding::Rfc3339 });
}

fn install(level: LevelFilter, lines: Lines) {
    let targets = Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        // The driver would log parts of a URL, which may hold a password.
        .with_target("sqlx", LevelFilter::OFF)
        .with_target("berth", level)
        .with_target(FATAL, LevelFilter::ERROR);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(targets));
}

/// The target of the line that says why the process ends, which no level hides.
pub(crate) const FATAL: &str = "setup";

struct Lines {
    encoder: Encoder,
    time: TimeEncoding,
}

impl Lines {
    /// Whatever a user wrote is inside a JSON string, so it cannot forge a line.
    fn format(&self, now: Timestamp, level: &str, logger: &str, mut fields: Map<String, Value>) -> String {
        let message = fields.remove("message").unwrap_or_default();
        let time = match self.time {
            TimeEncoding::Epoch => json!(now.as_duration().as_secs_f64()),
            TimeEncoding::Millis => json!(now.as_millisecond()),
            TimeEncoding::Nanos => json!(i64::try_from(now.as_nanosecond()).unwrap_or_default()),
            TimeEncoding::Iso8601 => json!(format!("{now:.3}")),
            TimeEncoding::Rfc3339 => json!(format!("{now:.0}")),
            TimeEncoding::Rfc3339Nano => json!(now.to_string()),
        };
        match self.encoder {
            Encoder::Json => {
                let rest: String =
                    fields.iter().map(|(key, value)| format!(",{}:{value}", json!(key))).collect();
                format!(
                    "{{\"level\":\"{}\",\"ts\":{time},\"logger\":\"{logger}\",\"msg\":{message}{rest}}}\n",
                    level.to_lowercase()
                )
            }
            Encoder::Console => {
                let (time, message) = (time.to_string(), message.to_string());
                format!(
                    "{}\t{level}\t{logger}\t{}\t{}\n",
                    time.trim_matches('"'),
                    message.trim_matches('"'),
                    Value::Object(fields)
                )
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let line = self.format(
            Timestamp::now(),
            event.metadata().level().as_str(),
            event.metadata().target(),
            fields.0,
        );
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name().to_owned(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_inside_its_line() {
        let fields =
            json!({"message": "a\n{\"level\":\"error\"}", "object": "b\nc"}).as_object().cloned().unwrap();
        let line = |encoder| {
            Lines { encoder, time: TimeEncoding::Rfc3339 }.format(
                Timestamp::UNIX_EPOCH,
                "INFO",
                "berth",
                fields.clone(),
            )
        };
        assert_eq!(line(Encoder::Console).lines().count(), 1);
        let parsed: Value = serde_json::from_str(&line(Encoder::Json)).unwrap();
        let expected = json!({"level": "info", "ts": "1970-01-01T00:00:00Z", "logger": "berth", "msg": fields["message"], "object": "b\nc"});
        assert_eq!(parsed, expected);
    }
}
