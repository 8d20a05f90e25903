// The data that `src/html` embeds in the page.

interface ReportData {
  trace: string;
  command: string[];
  totals: string;
  filter: string | null;
  warnings: string[];
  unoptimised: boolean;
  all_clear: boolean;
  /** What to say if no finding is worth a look. */
  conclusion: string | null;
  sections: Section[];
  /** The heaviest first. */
  findings: Finding[];
  files: SourceFile[];
  /** By site id. */
  sites: Record<number, Instruction>;
  flames: Flame[];
  curves: { series: Series[]; tables: DataTable[] };
  caches: DataTable[];
  objects: DataTable[];
  phases: DataTable[];
}

interface Section {
  kind: string;
  title: string;
  verdict: string;
  summary: string;
  waste: Waste;
  table: string[][];
  notes: string[];
  left_out: string | null;
  /** How many it has, listed or not. */
  findings: number;
}

interface Waste {
  amount: number;
  unit: string;
  share: number;
  of: string;
  weight: number;
  worthwhile: boolean;
}

interface Place {
  site_id: number | null;
  module: string | null;
  address: number | null;
  function: string | null;
  file: string | null;
  line: number | null;
  outer_function: string | null;
  outer_file: string | null;
  outer_line: number | null;
}

interface Finding {
  id: string;
  kind: string;
  site: Place | null;
  related: { role: string; site: Place }[];
  call_path: Place[];
  object: string | null;
  thread: number | null;
  waste: Waste;
  explanation: string;
  fix: string;
  place: string;
  position: string;
  amount: string;
  /** The ids of the instructions around it. */
  listing: number[];
  graph: Graph | null;
}

interface Graph {
  condition: string;
  origin: string | null;
  root: number | null;
  nodes: GraphNode[];
}

interface GraphNode {
  text: string;
  position: string;
  role: string;
  cost: number;
  inputs: { node: number; tested: boolean }[];
}

type SourceLine = [number: number, text: string, sites: number[]];

interface SourceFile {
  path: string;
  /** Why it is not shown, or not certain. */
  note: string | null;
  lines: SourceLine[];
}

type Instruction = [
  address: string,
  text: string,
  executions: number,
  line: number | null,
  waste: [finding: number, amount: number][],
];

interface Flame {
  kind: string;
  title: string;
  unit: string;
  whole: number;
  of: string;
  has_paths: boolean;
  /** Depth first. */
  frames: [depth: number, name: string, amount: number, finding: string | null][];
}

interface Series {
  label: string;
  /** The classes of its line in the plots. */
  style: string;
}

interface DataTable {
  title: string;
  note: string;
  columns: [title: string, format: "text" | "count" | "size" | "share"][];
  rows: (string | number | null)[][];
}

/** A column of a table that can be sorted. */
interface Column<Row> {
  title: string;
  /** What it sorts by. Numbers start with the largest. */
  key: (row: Row) => string | number;
  cell: (row: Row) => Child;
  /** The class of its cells. */
  style?: string;
}

type Child = Node | string | null | undefined | false | Child[];

interface View {
  element: HTMLElement;
  /** Called once it is in the document, with the rest of the address. */
  show?: (parts: string[]) => void;
  /** Takes a key, and says whether it did. */
  key?: (key: string) => boolean;
}
