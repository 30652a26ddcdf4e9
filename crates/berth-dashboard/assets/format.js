// Numbers and times in words.

const decimal = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });

/** @param {number} value */
export const number = (value) => decimal.format(Math.abs(value) >= 100 ? Math.round(value) : value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${whole > 0 ? Math.round((100 * part) / whole) : 0}%`;

/** For a style: a length between none and all. @param {number} part @param {number} whole */
export const share = (part, whole) => `${whole > 0 ? Math.min(100, Math.max(0, (100 * part) / whole)).toFixed(3) : 0}%`;

/** @param {string} resource */
const countsBytes = (resource) => /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);

/** What an axis should be a round multiple of. @param {string} resource @param {number} value */
export const unitOf = (resource, value) =>
  countsBytes(resource) && value >= 1024 ? 1024 ** Math.min(5, Math.floor(Math.log2(value) / 10)) : 1;

/** @param {string} resource @param {number} value */
export function amount(resource, value, format = number) {
  const unit = unitOf(resource, value);
  return format(value / unit) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][Math.log2(unit) / 10];
}

/** With two decimals however large it is, as in `berth usage`. @param {string} resource @param {number} value */
export const exactAmount = (resource, value) => amount(resource, value, (it) => decimal.format(it));

/** Without its vendor. @param {string} resource */
export const brief = (resource) => resource.slice(resource.lastIndexOf("/") + 1);

/** The scarce ones, such as GPUs, come first. @param {string} left @param {string} right */
export const byScarcity = (left, right) => Number(right.includes("/")) - Number(left.includes("/")) || left.localeCompare(right);

/** @param {Record<string, number>} list */
export const amounts = (list) =>
  Object.keys(list)
    .sort(byScarcity)
    .map((resource) => `${amount(resource, list[resource])} ${brief(resource)}`)
    .join(", ");

/** In its two largest units. @param {number} seconds */
export function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const parts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = parts.findIndex((part) => part > 0);
  const words = parts.map((part, place) => (part > 0 ? part + "dhms"[place] : ""));
  return first < 0 ? "0s" : words.slice(first, first + 2).join(" ").trim();
}

/** @param {string} time @param {number} now */
export const age = (time, now) => span((now - Date.parse(time)) / 1000);

/** @param {number} time */
export const day = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

/**
 * In UTC, like the times in the cluster's own messages, and with the day unless that is today.
 * @param {number} time
 * @param {number} now
 */
export function clock(time, now, withSeconds = true) {
  const [text, today] = [time, now].map((it) => new Date(it).toISOString().split("T"));
  return (text[0] === today[0] ? "" : `${day(time)} `) + text[1].slice(0, withSeconds ? 8 : 5);
}
