// What the pages pass around, and what the views in src/views send.

interface Tag { name: string; props: Props; children: Child[] }
type Props = Record<string, string | number | boolean | null | undefined>;
type Child = Tag | string | number | false | null | undefined | Child[];

interface Fault { status: number; message: string; credential?: string }
interface Reading<T> { data?: T; fault?: Fault }

interface Session {
  user: string | null; seesAll: boolean; namespaces: string[];
  /** The views that the visitor may not open, by namespace. The empty name stands for any other. */
  closed: Record<string, string[]>;
}
interface Context {
  /** The variable parts of the path. */
  parts: string[];
  query: URLSearchParams;
  /** The server's time, in milliseconds. */
  now: number;
}
interface Page {
  /** The entry of the navigation that it belongs to. */
  section: string;
  /** The chosen namespace narrows it. */
  isNamespaced?: boolean;
  title(context: Context): string;
  /** The parameters that the server chooses if they are absent. */
  choices?(data: any): Record<string, string | undefined>;
  /** The parameters of each view that it polls. It is shown once the first has answered. */
  views(context: Context): Record<string, URLSearchParams>;
  render(data: any, context: Context, others: Record<string, Reading<any>>): Child;
  /** The query that its own form leads to. */
  submit?(form: FormData, context: Context): URLSearchParams;
}
interface Column<T> { title: string; sort?: string; numeric?: boolean; cell(row: T): Child }
interface Part<T> { total: number; rows: T[] }

type Stage = "running" | "underNotice" | "reserved" | "stopping" | "waiting" | "deactivated" | "timedOut" | "failed" | "finished";
type Counts = Partial<Record<Stage, number>>;
interface Name { namespace: string; name: string; kind: string; title: string }
interface Row extends Name {
  state: Stage; since: string; until: string | null; cause: string; created: string; localQueue: string; clusterQueue: string; priority: number;
  pods: number; asks: Record<string, number>; flavors: string[]; limitSeconds: number | null;
}
interface WorkloadEvent {
  at: string; isApproximate: boolean; what: "reserved" | "admitted" | "preempted" | "evicted" | "stopped" | "finished"; workload: Name;
  clusterQueue: string; reason: string; message: string; waited: number | null; by: Name | null;
}
interface Quota { flavor: string; resource: string; nominal: number; used: number; borrowed: number; lent: number }
interface Branch {
  kind: string; name: string; depth: number; inactive: string | null; running: number; reserved: number; waiting: number; quotas: Quota[];
}
interface Listed {
  name: string; namespace: string; state: string; reason: string | null; parent: string | null; clusterQueue: string;
  running: number; reserved: number; waiting: number; share: number | null; fullness: number;
  labels: string; taints: string; topology: string | null;
}
interface Overview {
  counts?: Counts; recent?: WorkloadEvent[]; totals?: Quota[]; tree?: Part<Branch>; localQueues?: Part<Listed>; budgets?: Budgets;
}

interface Place extends Row {
  position: number | null; reason: string; booked: boolean; estimate: { likely: string; noLaterThan: string };
}
interface Sample {
  at: number; waiting: number; running: number; used: number[]; nominal: number[]; waits: { count: number; sum: number; longest: number };
}
interface Budget {
  kind: string; name: string; period: string; resource: string; flavor: string | null; from: string; until: string;
  total: number; spent: number; unpromised: number; days: { from: string; until: string; spent: number }[];
}
interface Budgets { rows: Budget[]; hidden: number }
interface Queue {
  name: string; namespace?: string; clusterQueue?: string; cohort?: string; strategy?: string;
  inactive: string | null; running: number; reserved: number; waiting: number; quotas: Quota[]; weight: number;
  consumed?: Record<string, number> | null; peers: { kind: string; name: string; share: number }[]; budgets: Budgets;
  history: { span: number; series: { quotas: [string, string][]; samples: Sample[]; gaps: [number, number][] } | null };
  line: Part<Place> & { hidden?: string };
}

interface Condition { type: string; status: string; reason: string; message: string; lastTransitionTime: string }
interface Check { name: string; state: string; message: string; lastTransitionTime: string }
interface Step extends WorkloadEvent { state: Stage | null }
interface Absence { absence: string; successor: Name | null }
interface Life {
  workload: Row & { uid: string; conditions: Condition[]; checks: Check[]; placedIn: string | null; hasLocalQueue: boolean };
  timeline: { steps: Step[]; firstState: Stage | null; unknownEvictions: number };
  successor: Name | null; victims: Part<WorkloadEvent>; remembered: number;
}
interface Explanation { state: string; paragraphs: { depth: number; text: string }[][] }
interface Occurrence { at: string | null; type: string; reason: string; note: string }

interface Bar extends Row { start: string | null; end: string | null; booked: boolean; backfilled: boolean }
interface Timetable {
  queue: string; queues: string[]; schedule?: { backfills: boolean; reserved: number; running: Part<Bar>; waiting: Part<Bar> };
}

interface Domain {
  name: string; nodes: number; unusable: number; capacity: number; used: number; free: number; pods: number; children?: Domain[];
}
interface Site {
  flavor: string; flavors: string[]; resource: string; resources: string[]; workload: string | null; workloads: Name[];
  levels: string[]; within: string[]; depth: number; sum: Domain; ended: { amount: number; chosen: number }; domains: Part<Domain> & { limit: number };
  moves: Mover[];
}
interface Mover extends Name { since: string; isDone: boolean; isForGang: boolean; gang: Name | null }
interface Adjustment extends Name { keeps: number | null; by: Name | null }

interface Verdict extends Row { anyway: boolean; on: string[]; checks: string[]; by: Name | null; reason: string }
interface Outcome {
  admitted: number; preempted: number; waiting: number; waitingBefore: number; admit: Verdict[]; preempt: Verdict[]; unsettled: boolean; uncertain: number;
  protectedUntil: string | null; adjust: Adjustment[]; adjusted: number;
}
interface Declared { name: string; nominalQuota: string; borrowingLimit?: string; lendingLimit?: string }
interface Trial {
  of: string; queues: string[]; cohorts: string[]; flavors: { name: string; resources: Declared[] }[];
  tried: string[]; outcome?: Outcome; problem?: string;
}

interface Gap { from: string; until: string; cause: string }
interface PastRun { start: string; end: string | null; nodes: string[]; cost: number | null; stopped: { reason: string; by?: string } | null }
interface PastJob {
  namespace: string; name: string; kind: string; uid: string; user: string; localQueue: string; clusterQueue: string;
  state: string; cause: string; submitted: string; ended: string | null; requests: Record<string, string>; runs: PastRun[];
}
interface PastJobs { isOff?: boolean; jobs: PastJob[]; gaps: Gap[]; next?: string }
type ReportRow = [string, { hours: number; lostHours: number; cost: number | null; jobs: number; waitSeconds: number; longestWaitSeconds: number }];
interface PeriodReport {
  isOff?: boolean; from: string; to: string; resource: string; resources: string[]; gaps: Gap[];
  all: Part<ReportRow>; teams: Part<ReportRow>; users: Part<ReportRow>; flavors: Part<ReportRow>;
}

interface Sheet {
  title: string;
  columns: string[];
  rows: string[][];
  notes: string[];
}
