// The answers' shapes. Most are those of views.proto and pictures.proto.

type Child = Node | string | number | false | null | undefined | Child[];
type Params = Record<string, string | number | null | undefined>;
type Route = Record<string, string>;
type Counts = Record<"blocked" | "pending" | "in_progress" | "completed" | "failed" | "cancelled", number>;
type Amounts = Record<"cpu" | "ram_gb" | "disk_gb", number>;
/** Items' values, by the unit's id and the item's index. */
type Labels = Record<string, Record<number, string>>;

interface Items { total: number; completed: number; running: number; failed: number; growing?: boolean; failed_indices?: number[] }
interface Usage { calls: number; input_tokens: number | null; output_tokens: number | null; cost_usd: number | null }

interface Move { from: string | null; to: string; bytes: number; bytes_per_second: number; total_bytes?: number }
interface Summary {
  run: string; state: string; seconds: number; title: string; user: string; submitted: number; counts: Counts | null;
  progress: number | null; running: number; items?: Items; notes: string[]; usage?: Usage;
  eta_seconds?: number; eta_doubt?: { kind: string; detail: string; least_seconds: number };
  limit_detail?: string; front?: string; held_up?: string; will_fail?: boolean;
  name?: string; priority: number; held: boolean; pinned: boolean; stopping: boolean; retry_of?: string; retried_by?: string;
  actions?: { kind: string; subject?: string; user: string; ticket: string; time: number }[];
  moved?: { from_workers: number; from_coordinator: number; under_way?: Move[] };
}

interface UnitView {
  state: string; wave: number; shape: string; worker: string | null; runner_up: string | null; attempts: number;
  started: number | null; ended: number | null; error: string | null; phase?: string; waiting_for?: string;
  starts_in_seconds?: number; items?: Items; reused?: boolean; unverified?: boolean; model?: string; effort?: string;
  usage?: Usage; judged_by?: string; parent?: string; moves?: Move[];
}

interface NamedUnit { id: string; view: UnitView }
interface NamedCommand { name: string; text: string }
interface UnitDetail {
  view: UnitView; needs: string; words: string[]; commands: NamedCommand[]; deps: string[]; dep_count: number;
  readers: string[]; reader_count: number; attempts: Attempt[]; has_more_attempts: boolean; awaits_approval: boolean;
}

interface Item {
  index: number; label: string; fields: [string, string][]; state: string; worker: string | null; seconds: number | null;
  error: string | null; metrics: [string, number][]; cost: number | null; result: string | null; batch_size: number;
}

interface Column {
  first_wave: number; last_wave: number; counts: Counts; items: Items | null; progress: number; running: number;
  started: number | null; ended: number | null;
}
interface GraphNode { column: number; unit: string; counts: Counts; critical: boolean; mixed: boolean }

interface Attempt {
  unit: string; item: number | null; part: string; worker: string; gpus: number[]; started: number; ended: number | null;
  outcome: string; detail: string; critical: boolean;
}

interface Lane { worker: string; gpu: number | null; attempts: Attempt[]; load: number[] }
interface OutputFile { name: string; bytes: number; kind: string; content: string; data?: string }

interface LoadHistory { booked: number[]; outside: number[] }
interface GpuHolder { run: string; user: string; unit: string; item: number | null; idle: boolean }
interface GpuView { name: string; vram_gb: number; free_vram_gb: number | null; outside_vram_gb: number; holders: GpuHolder[]; history?: LoadHistory }
interface WorkerView extends Amounts {
  name: string; state: string; reason: string | null; warning: string | null; running: number | null; capabilities: string[];
  runners: { name: string }[]; gpus: GpuView[]; free: Amounts | null; outside: Amounts | null; last_seen?: number; history?: LoadHistory;
}

interface RunDiskUse { run: string; name: string; user: string; state: string; pinned: boolean; bytes: number; own_bytes: number }
interface Collected { removed_runs: string[]; spared_runs: string[]; bytes: number }

interface Answers {
  runs: { runs: Summary[]; has_more: boolean };
  may: { steer_workers: boolean; collect: boolean };
  lab: { workers: WorkerView[]; labels: Record<string, Labels> };
  disk: { runs: RunDiskUse[]; cached_bytes: number; total_bytes: number };
  run: { summary: Summary; critical_path: { units: string[]; length: number }; units: NamedUnit[]; may_steer: boolean; results: string | null };
  map: { text: string | null; bytes: number; content: string };
  graph: { ask: string; columns: Column[]; nodes: GraphNode[]; edges: { from: number; to: number; critical: boolean }[]; has_more_edges: boolean };
  timeline: { timeline: { seconds: number; lanes: Lane[]; lanes_left_out: number }; labels: Labels };
  why: { headline: string; sections: { title: string; findings: { subject: string; kind: string; detail: string }[] }[] };
  units: { units: NamedUnit[]; total: number };
  unit: { detail: UnitDetail; labels: Labels };
  items: { items: Item[]; total: number };
  metrics: { items: Item[]; total: number };
  log: { log: { item: number | null; text: string; attempt: number; is_cut: boolean; gap: string | null }; labels: Labels };
  outputs: { files: OutputFile[]; skip: number; total: number; all: number };
}

/** The latest answer to a question, and until when it stands. */
interface Kept { until: number; cost: number; answer?: unknown; error?: Error; asking?: Promise<void> }
interface Page { title: string; content: Child; is_final?: boolean }
