// A small company's cluster, with something to show on every page.

export const KUEUE = "kueue.x-k8s.io/v1beta2";
export const GPU = "nvidia.com/gpu";
export const LEVELS = ["example.com/block", "example.com/rack", "kubernetes.io/hostname"];

export const own = (kind, name, fields, metadata = {}) => ({ apiVersion: KUEUE, kind, metadata: { name, ...metadata }, ...fields });

export const groups = (resource, quotas) => [
  { coveredResources: [resource], flavors: Object.entries(quotas).map(([name, quota]) => ({ name, resources: [{ name: resource, ...quota }] })) },
];

export function node(name, labels, gpus) {
  const resources = { cpu: "96", memory: "768Gi", pods: "110", [GPU]: String(gpus) };
  const status = { capacity: resources, allocatable: resources, conditions: [{ type: "Ready", status: "True" }] };
  return { apiVersion: "v1", kind: "Node", metadata: { name, labels: { ...labels, [LEVELS[2]]: name } }, status };
}

/** A ClusterQueue, and a LocalQueue of its name in the namespace of its name. */
export const team = (name, spec, annotations = {}) => [
  own("ClusterQueue", name, { spec: { namespaceSelector: {}, ...spec } }, { annotations }),
  own("LocalQueue", name, { spec: { clusterQueue: name } }, { namespace: name }),
];

export function job(queue, name, pods, limits, { minutes, priority, flavor } = {}) {
  const labels = {
    "kueue.x-k8s.io/queue-name": queue,
    "kueue.x-k8s.io/priority-class": priority,
    "kueue.x-k8s.io/max-exec-time-seconds": minutes && String(minutes * 60),
  };
  const spec = { restartPolicy: "Never", nodeSelector: flavor && { gpu: flavor }, containers: [{ name: "main", image: "trainer:1", resources: { limits } }] };
  const annotations = flavor === "h100" ? { "kueue.x-k8s.io/podset-preferred-topology": LEVELS[1] } : {};
  return {
    apiVersion: "batch/v1",
    kind: "Job",
    metadata: { namespace: queue, name, labels, annotations: { "berth/sandbox-runtime": "10h" } },
    spec: { parallelism: pods, completions: pods, template: { metadata: { annotations }, spec } },
  };
}

export const training = (queue, name, pods, gpus, options = {}) => job(queue, name, pods, { [GPU]: String(gpus) }, { flavor: "h100", ...options });

const preemption = { reclaimWithinCohort: "Any", withinClusterQueue: "LowerPriority" };
const gpuTeam = (name, cohortName, h100, l4, annotations) =>
  team(name, { cohortName, preemption, resourceGroups: groups(GPU, { h100, ...(l4 && { l4: { nominalQuota: l4 } }) }) }, annotations);

export const batch = (nominalQuota) =>
  team("batch", { preemption: { withinClusterQueue: "LowerPriority" }, resourceGroups: groups("cpu", { general: { nominalQuota } }) });

export const company = [
  {
    apiVersion: "config.kueue.x-k8s.io/v1beta2",
    kind: "Configuration",
    integrations: { frameworks: ["batch/job"] },
    fairSharing: { preemptionStrategies: ["LessThanOrEqualToFinalShare", "LessThanInitialShare"] },
  },
  own("Topology", "datacenter", { spec: { levels: LEVELS.map((nodeLabel) => ({ nodeLabel })) } }),
  own("ResourceFlavor", "h100", { spec: { nodeLabels: { gpu: "h100" }, topologyName: "datacenter" } }),
  own("ResourceFlavor", "l4", { spec: { nodeLabels: { gpu: "l4" } } }),
  own("ResourceFlavor", "general", {}),
  own("WorkloadPriorityClass", "urgent", { value: 100 }),
  ...Array.from({ length: 24 }, (_, place) => {
    const [block, rack] = [`block-${"ab"[Math.floor(place / 12)]}`, `rack-${1 + Math.floor(place / 4)}`];
    return node(`gpu-${String(place + 1).padStart(2, "0")}`, { gpu: "h100", [LEVELS[0]]: block, [LEVELS[1]]: rack }, 8);
  }),
  node("inference-1", { gpu: "l4" }, 32),
  ...["research", "product"].map((name) => own("Cohort", name, { spec: { parentName: "company" } })),
  ...gpuTeam("vision", "research", { nominalQuota: 48 }, 8, { "berth/budget-per-month": `${GPU}: 20000` }),
  ...gpuTeam("speech", "research", { nominalQuota: 48, borrowingLimit: 0, lendingLimit: 0 }, 0, { "berth/backfill": "true" }),
  ...gpuTeam("search", "product", { nominalQuota: 56 }, 16),
  ...gpuTeam("ads", "product", { nominalQuota: 32 }, 8),
  ...batch(4),
  ...team("interns", { resourceGroups: groups("cpu", { general: { nominalQuota: 2 } }) }),
];

/** Each wave is decided before the next is submitted. `batch` has 4 cores, all of them held by `report`. */
export const waves = [
  [
    training("vision", "segment", 4, 8, { minutes: 600 }),
    training("vision", "pretrain", 4, 8, { minutes: 900 }),
    training("speech", "transcribe", 3, 8, { minutes: 240 }),
    training("speech", "diarize", 1, 8, { minutes: 120 }),
    training("search", "reindex", 3, 6),
    training("ads", "ranker", 1, 6, { flavor: "l4" }),
    job("batch", "report", 1, { cpu: "4" }),
  ],
  [training("speech", "foundation", 6, 8, { minutes: 180 }), job("batch", "migration", 1, { cpu: "6" }, { priority: "urgent" }), job("batch", "cleanup", 1, { cpu: "2" })],
  [training("speech", "evaluate", 1, 8, { minutes: 60 }), training("speech", "distill", 2, 8, { minutes: 300 })],
];
