/**
 * Lays steps out in rows, each below all that it needs. d3-dag orders and positions the steps of each row. What comes
 * before it keeps a workflow of 5,000 steps readable: implied edges are dropped, full rows wrap, and long edges are
 * bundled.
 */
import {
  coordCenter,
  coordGreedy,
  decrossTwoLayer,
  graph,
  type MutGraphNode,
  type SugiNode,
  sugiyama,
  twolayerAgg,
} from "d3-dag";
import type { GraphStep } from "../../../proto/workflow/api.ts";

export const STEP_WIDTH = 200;
export const STEP_HEIGHT = 54;
const WAYPOINT_WIDTH = 4;
const COLUMN_GAP = 20;
const ROW_GAP = 44;
const ROW_PITCH = STEP_HEIGHT + ROW_GAP;
const MIN_COLUMNS = 5;
/** The thorough algorithms take quadratic time, so a graph with more steps and waypoints gets the quick ones. */
const MAX_NODES_FOR_THOROUGH_LAYOUT = 200;

type Step = Pick<GraphStep, "id" | "needs">;

/** A step, or a waypoint at which edges cross a row between its steps. */
interface NodeData {
  readonly row: number;
  readonly width: number;
  /** The index of its step, or of the first step that its edges lead to. */
  readonly order: number;
}

type LayoutNode = MutGraphNode<NodeData, undefined>;
type Rows = SugiNode<NodeData, undefined>[][];

/** The middle of a top edge. */
export interface Point {
  readonly x: number;
  readonly y: number;
}

export interface Edge {
  readonly from: string;
  readonly to: string;
  /** One for each row, including those of its two steps. */
  readonly points: readonly Point[];
}

export interface Layout {
  readonly positions: ReadonlyMap<string, Point>;
  readonly edges: readonly Edge[];
  readonly width: number;
  readonly height: number;
}

/** Sorts the steps topologically, and drops each need that another need of the same step implies. */
function transitiveReduction(steps: readonly Step[]): Step[] {
  const waiting = new Map(steps.map(({ id, needs }) => [id, needs.length]));
  const dependents = new Map(steps.map(({ id }) => [id, [] as Step[]]));
  for (const step of steps) for (const need of step.needs) dependents.get(need)?.push(step);
  const sorted = steps.filter(({ needs }) => needs.length === 0);
  // The loop also visits the steps that it appends.
  for (const { id } of sorted) {
    for (const next of dependents.get(id) ?? []) {
      waiting.set(next.id, (waiting.get(next.id) as number) - 1);
      if (waiting.get(next.id) === 0) sorted.push(next);
    }
  }
  const bitsets = new Map<string, { own: bigint; ancestors: bigint }>();
  return sorted.map(({ id, needs }, index) => {
    const above = needs.map((need) => bitsets.get(need) as { own: bigint; ancestors: bigint });
    const implied = above.reduce((all, { ancestors }) => all | ancestors, 0n);
    bitsets.set(id, { own: 1n << BigInt(index), ancestors: above.reduce((all, { own }) => all | own, implied) });
    return { id, needs: needs.filter((_, at) => !((above[at]?.own as bigint) & implied)) };
  });
}

/** A full row wraps into the next, so that hundreds of parallel steps make a block and not a line. */
function assignRows(steps: readonly Step[]): { rowOf: Map<string, number>; wraps: boolean } {
  const columns = Math.max(MIN_COLUMNS, Math.ceil(Math.sqrt(steps.length / 2)));
  const rowOf = new Map<string, number>();
  const filled: number[] = [];
  let wraps = false;
  for (const { id, needs } of steps) {
    let row = needs.reduce((lowest, need) => Math.max(lowest, (rowOf.get(need) as number) + 1), 0);
    wraps ||= filled[row] === columns;
    while (filled[row] === columns) row++;
    filled[row] = (filled[row] ?? 0) + 1;
    rowOf.set(id, row);
  }
  return { rowOf, wraps };
}

function sortAsWritten(rows: Rows): void {
  const orderOf = ({ data }: Rows[0][0]): number => (data.role === "node" ? data.node : data.link.target).data.order;
  for (const row of rows) row.sort((a, b) => orderOf(a) - orderOf(b));
}

function minimizeCrossings(rows: Rows): void {
  sortAsWritten(rows);
  decrossTwoLayer()(rows);
}

/** One pass from the top, which moves each node towards those above it. */
function sortByParents(rows: Rows): void {
  sortAsWritten(rows);
  const sortRow = twolayerAgg();
  for (const [index, row] of rows.slice(1).entries()) sortRow(rows[index] as Rows[0], row, true);
}

export function layOut(given: readonly Step[]): Layout {
  const steps = transitiveReduction(given);
  const { rowOf, wraps } = assignRows(steps);
  const dag = graph<NodeData, undefined>();
  const nodes = new Map([...rowOf].map(([id, row], order) => [id, dag.node({ row, order, width: STEP_WIDTH })]));
  const waypoints = new Map<string, LayoutNode>();
  function waypointAt(row: number, bundle: string, order: number): LayoutNode {
    const waypoint = waypoints.get(`${row} ${bundle}`) ?? dag.node({ row, order, width: WAYPOINT_WIDTH });
    waypoints.set(`${row} ${bundle}`, waypoint);
    return waypoint;
  }
  const fanOut = new Map<string, number>();
  for (const need of steps.flatMap(({ needs }) => needs)) fanOut.set(need, (fanOut.get(need) ?? 0) + 1);

  const routes = steps.flatMap(({ id: to, needs }) =>
    needs.map((from) => {
      // An edge shares its waypoints with the others that leave its source or reach its target, whichever are more.
      const bundle = (fanOut.get(from) as number) >= needs.length ? `from ${from}` : `to ${to}`;
      const [source, target] = [nodes.get(from), nodes.get(to)] as [LayoutNode, LayoutNode];
      const route = [source];
      for (let row = source.data.row + 1; row <= target.data.row; row++) {
        const last = route.at(-1) as LayoutNode;
        const next = row === target.data.row ? target : waypointAt(row, bundle, target.data.order);
        if (last.nchildLinksTo(next) === 0) dag.link(last, next);
        route.push(next);
      }
      return { from, to, route };
    }),
  );

  function applyRows(): number {
    for (const node of dag.nodes()) node.y = node.data.row;
    return Math.max(...rowOf.values());
  }
  const isSmall = dag.nnodes() <= MAX_NODES_FOR_THOROUGH_LAYOUT;
  const { width, height } = sugiyama()
    .layering(applyRows)
    .decross(isSmall ? minimizeCrossings : sortByParents)
    // Aligning steps with their neighbours would turn wrapped rows into a staircase.
    .coord(isSmall && !wraps ? coordGreedy() : coordCenter())
    .nodeSize(({ data }: { data: NodeData }) => [data.width, STEP_HEIGHT] as const)
    .gap([COLUMN_GAP, ROW_GAP])(dag);

  const pointOf = ({ x, data }: LayoutNode): Point => ({ x, y: data.row * ROW_PITCH });
  return {
    positions: new Map([...nodes].map(([id, node]) => [id, pointOf(node)])),
    edges: routes.map(({ from, to, route }) => ({ from, to, points: route.map(pointOf) })),
    width,
    height,
  };
}

/** A segment that several edges share is drawn once. */
export function svgPath(edges: readonly Edge[]): string {
  const segments = edges.flatMap(({ points }) =>
    points.slice(1).map((to, index) => {
      const from = points[index] as Point;
      const [start, middle] = [from.y + STEP_HEIGHT, (from.y + STEP_HEIGHT + to.y) / 2];
      const [x1, x2] = [Math.round(from.x), Math.round(to.x)];
      return `M${x1} ${index === 0 ? start : from.y}V${start}C${x1} ${middle} ${x2} ${middle} ${x2} ${to.y}`;
    }),
  );
  return [...new Set(segments)].join("");
}

/** The step that an arrow key leads to: the nearest in the same row, or in the next row up or down. */
export function neighbourOf({ positions }: Layout, id: string, across: number, down: number): string | undefined {
  const here = positions.get(id) as Point;
  const ahead = [...positions].filter(
    ([, { x, y }]) => y === here.y + down * ROW_PITCH && (down !== 0 || Math.sign(x - here.x) === across),
  );
  return ahead.sort(([, a], [, b]) => Math.abs(a.x - here.x) - Math.abs(b.x - here.x))[0]?.[0];
}
