// A cluster with long names, and with queues and nodes in unusual states.

import { GPU, LEVELS, company, groups, job, node, own, team } from "./objects.js";

export const [VISION, SPEECH, AUDITED, A100] = ["computer-vision-team", "speech-recognition-team", "regulated-workloads", "nvidia-a100-80gb"];
export const [PARENT, FORMER, PRESENT] = ["machine-learning-research", "language-technologies", "applied-audio-research"];

const preemption = { withinClusterQueue: "LowerPriority" };
const cores = (nominalQuota) => groups("cpu", { "general-purpose-x86": { nominalQuota } });
const gpus = (nominalQuota) => groups(GPU, { [A100]: { nominalQuota, borrowingLimit: 0 } });
const budget = (hours) => ({ "berth/budget-per-day": `${GPU}: ${hours}` });
const cohort = (name, parentName, hours) => own("Cohort", name, { spec: { parentName } }, { annotations: budget(hours) });
const host = (name, rack, spec) => ({ ...node(name, { gpu: A100, [LEVELS[0]]: "datacenter-block-1", [LEVELS[1]]: rack }, 8), spec });

/** The speech team has used 112.25 GPU-hours in its former cohort. Tomorrow is the same, in case midnight passes. */
function ledger() {
  const today = Math.floor(Date.now() / 86_400_000);
  const series = [{ clusterQueue: SPEECH, cohorts: [FORMER, PARENT], resource: GPU, flavor: A100, days: [today, today + 1].map((day) => [day, 112.25 * 3600]) }];
  const metadata = { namespace: "kueue-system", name: `berth-usage.${SPEECH}.${SPEECH}`, labels: { "berth/usage-ledger": "true" } };
  return { apiVersion: "v1", kind: "ConfigMap", metadata, data: { "ledger.json": JSON.stringify({ version: 2, localQueue: `${SPEECH}/${SPEECH}`, horizon: 0, recent: [], series }) } };
}

export const institute = [
  company[0],
  own("Topology", "datacenter", { spec: { levels: LEVELS.map((nodeLabel) => ({ nodeLabel })) } }),
  own("ResourceFlavor", A100, { spec: { nodeLabels: { gpu: A100 }, topologyName: "datacenter" } }),
  ...["general-purpose-x86", "a-1", "a-2", "a-3", "a-4"].map((name) => own("ResourceFlavor", name, {})),
  own("WorkloadPriorityClass", "urgent", { value: 100 }),
  own("AdmissionCheck", "security-scan", { spec: { controllerName: "example.com/scanner" } }),
  host("gpu-1", "rack-2"),
  host("gpu-2", "rack-2"),
  host("gpu-3", "rack-10"),
  host("gpu-4", "rack-9", { unschedulable: true }),
  host("gpu-5", "rack-9", { taints: [{ key: "example.com/repair", effect: "NoSchedule" }] }),
  cohort(PARENT, undefined, 5000),
  cohort(FORMER, PARENT, 300),
  cohort(PRESENT, PARENT, 200),
  ledger(),
  ...team(VISION, { cohortName: PARENT, preemption, resourceGroups: gpus(16) }, { "berth/backfill": "true", "berth/preemption-notice": "1h" }),
  ...team(SPEECH, { cohortName: PRESENT, resourceGroups: gpus(8) }, budget(100)),
  ...team(AUDITED, { resourceGroups: cores(4), admissionChecksStrategy: { admissionChecks: [{ name: "security-scan" }] } }),
  ...team("small", { preemption, resourceGroups: cores(1) }),
  ...team("idle", { resourceGroups: groups(GPU, Object.fromEntries([1, 2, 3, 4].map((it) => [`a-${it}`, { nominalQuota: 8 }]))) }),
  own("LocalQueue", "stopped", { spec: { clusterQueue: "small", stopPolicy: "Hold" } }, { namespace: "small" }),
  own("LocalQueue", "orphaned", { spec: { clusterQueue: "absent" } }, { namespace: "small" }),
];

export const vision = (name, options) => job(VISION, name, 2, { [GPU]: "8" }, { minutes: 1800, ...options });

/** A job of one core in namespace `small`. */
export function small(name, { queue = "small", annotations, ...options } = {}) {
  const { metadata, spec, ...rest } = job(queue, name, 1, { cpu: "1" }, options);
  return { ...rest, metadata: { ...metadata, namespace: "small", annotations: { ...metadata.annotations, ...annotations } }, spec: { ...spec, backoffLimit: 0 } };
}
