//! What Spark asks of Kubernetes for a role. A field of the role beats `sparkConf`, which beats Spark's default.

use berth_api::Quantity;
use berth_api::field::FieldError;
use serde_json::{Value, json};

use super::CONF;
use crate::json;

const MIB: u64 = 1 << 20;
const DEFAULT_HEAP_MIB: u64 = 1024;
const MIN_OVERHEAD_MIB: u64 = 384;
const JVM_OVERHEAD_FACTOR: f64 = 0.1;
const NON_JVM_OVERHEAD_FACTOR: f64 = 0.4;

/// A value, and the field that an error should name.
struct Setting {
    pointer: String,
    text: String,
}

impl Setting {
    /// Returns the first of the fields that is set.
    fn find(job: &Value, pointers: impl IntoIterator<Item = String>) -> Option<Self> {
        pointers.into_iter().find_map(|pointer| {
            let text = match json::at(job, &pointer)? {
                Value::Null => return None,
                Value::String(text) => text.trim().to_owned(),
                other => other.to_string(),
            };
            (!text.is_empty()).then_some(Self { pointer, text })
        })
    }

    fn wrong(&self, cause: &str) -> FieldError {
        FieldError::invalid(json::path(&self.pointer), &self.text, cause)
    }

    fn quantity(self) -> Result<Quantity, FieldError> {
        let quantity = self.text.parse::<Quantity>().ok().filter(|it| !it.is_negative());
        quantity.ok_or_else(|| self.wrong("must be a quantity of zero or more"))
    }

    fn factor(self) -> Result<f64, FieldError> {
        let factor = self.text.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0);
        factor.ok_or_else(|| self.wrong("must be a number of zero or more"))
    }

    /// Parses a size into whole MiB, rounded down. Java's units are binary, and a bare number counts in `unit` bytes.
    fn mebibytes(self, unit: u64) -> Result<u64, FieldError> {
        let lower = self.text.to_ascii_lowercase();
        let (digits, suffix) =
            lower.split_at(lower.find(|it: char| !it.is_ascii_digit()).unwrap_or(lower.len()));
        let unit = match suffix {
            "" => Some(unit),
            "b" => Some(1),
            _ => java_unit(suffix),
        };
        let bytes = unit.and_then(|unit| digits.parse::<u64>().ok()?.checked_mul(unit));
        bytes.map(|bytes| bytes / MIB).ok_or_else(|| self.wrong("must be a whole size, such as 512m or 2g"))
    }

    /// The operator, not Spark, reads the memory limit, so it may also be a quantity.
    fn memory_limit(mut self) -> Result<Quantity, FieldError> {
        let lower = self.text.to_ascii_lowercase();
        let bare = lower.strip_suffix('b').unwrap_or(&lower);
        if let Some(number) =
            bare.strip_suffix(['k', 'm', 'g', 't', 'p']).filter(|it| it.parse::<f64>().is_ok())
        {
            self.text = format!("{number}{}i", bare[number.len()..].to_ascii_uppercase());
        }
        self.quantity()
    }
}

fn java_unit(suffix: &str) -> Option<u64> {
    let mut units = ["k", "m", "g", "t", "p"].into_iter().zip(1..);
    let is_named = |letter: &str| matches!(suffix.strip_prefix(letter), Some("" | "b" | "i" | "ib"));
    units.find(|(letter, _)| is_named(letter)).map(|(_, power)| 1024_u64.pow(power))
}

fn conf(key: &str) -> String {
    json::pointer_to(CONF, key)
}

pub(super) fn is_on(job: &Value, key: &str) -> bool {
    Setting::find(job, [conf(key)]).is_some_and(|it| it.text.eq_ignore_ascii_case("true"))
}

/// The operator's default is one.
pub(super) fn executors(job: &Value) -> Result<i32, FieldError> {
    let given = Setting::find(job, ["/spec/executor/instances".to_owned(), conf("spark.executor.instances")]);
    given.map_or(Ok(1), |it| it.text.parse().map_err(|_| it.wrong("must be a whole number")))
}

struct Role<'a> {
    job: &'a Value,
    name: &'a str,
}

impl Role<'_> {
    /// `ROLE` in `key` stands for the role's name.
    fn conf(&self, key: &str) -> Option<Setting> {
        Setting::find(self.job, [conf(&key.replace("ROLE", self.name))])
    }

    fn field(&self, field: &str) -> Option<Setting> {
        Setting::find(self.job, [format!("/spec/{}/{field}", self.name)])
    }

    fn setting(&self, field: &str, key: &str) -> Option<Setting> {
        self.field(field).or_else(|| self.conf(key))
    }

    /// Reads a key that Spark ignores before `release`.
    fn conf_since(&self, release: (u32, u32), key: &str) -> Option<Setting> {
        let version = self.job["spec"]["sparkVersion"].as_str().unwrap_or_default();
        let mut numbers = version.trim_start_matches('v').split('.').map(|part| part.parse::<u32>().ok());
        let stated = numbers.next().flatten().zip(numbers.next().flatten());
        self.conf(key).filter(|_| stated.is_none_or(|stated| stated >= release))
    }

    /// Spark goes by the main file's name, and the operator by the type.
    fn is_written_in(&self, language: &str, ending: &str) -> bool {
        let file = self.job["spec"]["mainApplicationFile"].as_str().unwrap_or_default();
        self.job["spec"]["type"] == language || file.to_ascii_lowercase().ends_with(ending)
    }

    fn cpu(&self) -> Result<Quantity, FieldError> {
        let request = self.setting("coreRequest", "spark.kubernetes.ROLE.request.cores");
        let given = request.or_else(|| self.setting("cores", "spark.ROLE.cores"));
        given.map_or(Ok(Quantity::from_milli(1000)), Setting::quantity)
    }

    fn overhead_mebibytes(&self, heap: u64) -> Result<u64, FieldError> {
        if let Some(given) = self.setting("memoryOverhead", "spark.ROLE.memoryOverhead") {
            return given.mebibytes(MIB);
        }
        // This field alone is passed to Spark before `sparkConf`, and so loses to it.
        let shared = [conf("spark.kubernetes.memoryOverheadFactor"), "/spec/memoryOverheadFactor".to_owned()];
        let own = self.conf_since((3, 3), "spark.ROLE.memoryOverheadFactor");
        let factor = match own.or_else(|| Setting::find(self.job, shared)) {
            Some(given) => given.factor()?,
            None if self.is_written_in("Python", ".py") || self.is_written_in("R", ".r") => {
                NON_JVM_OVERHEAD_FACTOR
            }
            None => JVM_OVERHEAD_FACTOR,
        };
        let least = self.conf_since((4, 0), "spark.ROLE.minMemoryOverhead");
        let least = least.map_or(Ok(MIN_OVERHEAD_MIB), |it| it.mebibytes(MIB))?;
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "Spark rounds down too")]
        let share = (factor * heap as f64) as u64;
        Ok(least.max(share))
    }

    fn memory(&self) -> Result<Quantity, FieldError> {
        let heap = self.setting("memory", "spark.ROLE.memory");
        let heap = heap.map_or(Ok(DEFAULT_HEAP_MIB), |it| it.mebibytes(MIB))?;
        let mut total = heap.saturating_add(self.overhead_mebibytes(heap)?);
        if self.name == "executor" {
            let python =
                self.conf("spark.executor.pyspark.memory").filter(|_| self.is_written_in("Python", ".py"));
            let off_heap = self
                .conf("spark.memory.offHeap.size")
                .filter(|_| is_on(self.job, "spark.memory.offHeap.enabled"));
            for (setting, unit) in [(python, MIB), (off_heap, 1)] {
                total = total.saturating_add(setting.map_or(Ok(0), |it| it.mebibytes(unit))?);
            }
        }
        let bytes = total.checked_mul(MIB).and_then(|bytes| i64::try_from(bytes).ok());
        let too_much =
            || FieldError::malformed(json::path(&format!("/spec/{}", self.name)), "asks for too much memory");
        bytes.map(|bytes| Quantity::from_units_binary(bytes.into())).ok_or_else(too_much)
    }

    /// Returns the role's devices by their Kubernetes resource names.
    fn devices(&self) -> Result<Vec<(String, Quantity)>, FieldError> {
        let (prefix, mut devices) = (format!("spark.{}.resource.", self.name), Vec::new());
        let keys = self.job["spec"]["sparkConf"].as_object().into_iter().flat_map(|settings| settings.keys());
        for device in keys.filter_map(|key| key.strip_prefix(&prefix)?.strip_suffix(".amount")) {
            let part = |part| Setting::find(self.job, [conf(&format!("{prefix}{device}.{part}"))]);
            let Some(amount) = part("amount").map(Setting::quantity).transpose()?.filter(|it| !it.is_zero())
            else {
                continue;
            };
            let missing = || {
                FieldError::malformed(
                    json::path(&conf(&format!("{prefix}{device}.vendor"))),
                    "must be set where the amount is",
                )
            };
            devices.push((format!("{}/{device}", part("vendor").ok_or_else(missing)?.text), amount));
        }
        let count = self.field("gpu/quantity").and_then(|it| it.quantity().ok()).filter(|it| !it.is_zero());
        devices.extend(self.field("gpu/name").map(|name| name.text).zip(count));
        Ok(devices)
    }
}

/// Sets the role's resources, replacing those that the container has from the role's template.
pub(super) fn set_resources(job: &Value, name: &str, container: &mut Value) -> Result<(), FieldError> {
    let role = Role { job, name };
    let mut set = |list: &str, resource: &str, amount: &Quantity| {
        json::set(container, &json::pointer_to(&format!("/resources/{list}"), resource), json!(amount));
    };
    let memory = role.memory()?;
    set("requests", "cpu", &role.cpu()?);
    set("requests", "memory", &memory);
    set("limits", "memory", &role.field("memoryLimit").map_or(Ok(memory), Setting::memory_limit)?);
    if let Some(limit) = role.setting("coreLimit", "spark.kubernetes.ROLE.limit.cores") {
        set("limits", "cpu", &limit.quantity()?);
    }
    for (device, amount) in role.devices()? {
        set("limits", &device, &amount);
    }
    Ok(())
}
