// Talking to the server: credentials, and views that stay current.

const POLLING = 1000;
const PATIENCE = 30_000;
const CREDENTIAL = "berth-credential";

/** What the latest reply told of the server. `skew` is how far its clock is ahead. */
export const server = { skew: 0, isCutOff: false };

/**
 * A session's token serves every tab. A cluster's token is worth more, and goes when its tab does.
 * @param {"session" | "cluster" | null} kind
 */
export function keepCredential(kind, token = "") {
  [localStorage, sessionStorage].forEach((storage) => storage.removeItem(CREDENTIAL));
  if (kind) (kind === "session" ? localStorage : sessionStorage).setItem(CREDENTIAL, token);
}

/**
 * A fault's status is 0 if there was no reply.
 * @param {string} path
 * @returns {Promise<Reading<any>>}
 */
export async function call(path, method = "GET", token = sessionStorage.getItem(CREDENTIAL) ?? localStorage.getItem(CREDENTIAL)) {
  try {
    const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
    const response = await fetch(`/api/${path}`, { method, headers, signal: AbortSignal.timeout(PATIENCE) });
    const body = await response.json();
    return response.ok ? { data: body } : { fault: { status: response.status, message: body.error, credential: body.credential } };
  } catch {
    return { fault: { status: 0, message: "The dashboard does not answer." } };
  }
}

/**
 * Whether trying again may help, so that what is shown should stay meanwhile.
 * @param {Fault} fault
 */
export const isPassing = ({ status }) => status === 0 || status === 429 || status >= 500;

/**
 * Applies a JSON patch of additions, removals and replacements.
 * @param {any} data
 * @param {{op: string, path: string, value?: unknown}[]} patch
 */
function patched(data, patch) {
  const root = { "": data };
  for (const { op, path, value } of patch) {
    const steps = path.split("/").map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = steps.pop() ?? "";
    const parent = steps.reduce((/** @type {any} */ node, step) => (Object.hasOwn(node, step) ? node[step] : {}), root);
    if (Array.isArray(parent)) parent.splice(Number(last), op === "add" ? 0 : 1, ...(op === "remove" ? [] : [value]));
    else if (op === "remove") delete parent[last];
    else Object.defineProperty(parent, last, { value, enumerable: true, writable: true, configurable: true });
  }
  return root[""];
}

/**
 * Polls until `signal` aborts, and rests while the tab is hidden.
 * @param {string} path With a query, even an empty one.
 * @param {AbortSignal} signal
 * @param {(reading: Reading<any>) => void} report
 */
export async function follow(path, signal, report) {
  let [tag, data] = ["", undefined];
  while (!signal.aborted) {
    if (!document.hidden || !tag) {
      const { data: reply, fault } = await call(`${path}&since=${tag}`);
      if (signal.aborted) return;
      if (reply) {
        Object.assign(server, { skew: reply.now - Date.now(), isCutOff: reply.cutOff });
        [tag, data] = [reply.tag, reply.whole ?? (reply.patches ?? []).reduce(patched, data)];
      } else if (fault && !isPassing(fault)) {
        [tag, data] = ["", undefined];
      }
      report({ data, fault });
    }
    await new Promise((resolve) => setTimeout(resolve, POLLING));
  }
}
