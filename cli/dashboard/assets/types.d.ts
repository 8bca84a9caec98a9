// The answers' shapes, which are those of views.proto and pictures.proto.

type Child = Node | string | number | false | null | undefined | Child[];
type Params = Record<string, string | number | null | undefined>;
type Counts = Record<"blocked" | "pending" | "in_progress" | "completed" | "failed" | "cancelled", number>;
type Amounts = Record<"cpu" | "ram_gb" | "disk_gb", number>;

interface Items { total: number; completed: number; running: number; failed: number; failed_indices: number[] }
interface Usage { calls: number; input_tokens: number | null; output_tokens: number | null; cost_usd: number | null }

interface Move { from: string | null; to: string; bytes: number; bytes_per_second: number; total_bytes?: number }
interface Summary {
  run: string; state: string; seconds: number; title: string; user: string; submitted: number; counts: Counts | null;
  eta_seconds?: number; limited_by?: string; items?: Items; notes: string[]; held_up?: string; usage?: Usage;
  name?: string; priority: number; held: boolean; pinned: boolean;
  actions?: { kind: string; subject?: string; user: string; ticket: string; time: number }[];
  moved?: { from_workers: number; from_coordinator: number; under_way?: Move[] };
}

interface UnitView {
  state: string; wave: number; shape: string; worker: string | null; runner_up: string | null; attempts: number;
  started: number | null; ended: number | null; error: string | null; failure?: string; log_tail?: string; phase?: string;
  waiting_for?: string; items?: Items; reused?: boolean; unverified?: boolean; model?: string; effort?: string;
  usage?: Usage; judged_by?: string; parent?: string; moves?: Move[];
}

interface NamedUnit { id: string; view: UnitView }
interface Column { first_wave: number; last_wave: number; counts: Counts; items: Items | null; started: number | null; ended: number | null }
interface GraphNode { column: number; unit: string; counts: Counts; critical: boolean; mixed: boolean }

interface Attempt {
  unit: string; item: number | null; part: string; worker: string; gpus: number[]; started: number; ended: number | null;
  outcome: string; detail: string; critical: boolean;
}

interface Lane { worker: string; gpu: number | null; attempts: Attempt[]; load: number[] }
interface OutputFile { output: string; path: string; bytes: number; is_image: boolean; data?: string }

interface WorkerView extends Amounts {
  name: string; state: string; reason: string | null; warning: string | null; running: number; capabilities: string[];
  runners: { name: string }[]; gpus: { name: string; vram_gb: number; free_vram_gb: number; outside_vram_gb: number }[];
  free: Amounts; booked: Amounts; outside: Amounts;
}

interface Answers {
  runs: { runs: Summary[]; has_more: boolean };
  may_steer: boolean;
  lab: WorkerView[];
  run: { summary: Summary; critical_path: { units: string[]; length: number }; units: NamedUnit[]; may_steer: boolean };
  graph: { ask: string; columns: Column[]; nodes: GraphNode[]; edges: { from: number; to: number; critical: boolean }[]; has_more_edges: boolean };
  timeline: { seconds: number; lanes: Lane[]; lanes_left_out: number };
  why: { headline: string; sections: { title: string; findings: { subject: string; kind: string; detail: string }[] }[] };
  units: { units: NamedUnit[]; total: number };
  unit: { view: UnitView; needs: string; words: string[]; deps: string[]; readers: string[]; attempts: Attempt[]; awaits_approval: boolean };
  log: { item: number | null; text: string; is_cut: boolean };
  outputs: { files: OutputFile[]; total: number };
}

interface Page { title: string; content: Child; is_final?: boolean }
