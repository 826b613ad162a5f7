/** Lays steps out in rows, each below all that it needs. Wires pass between steps, and never behind one. */
import type { GraphStep } from "../../../proto/workflow/api.ts";

export const STEP_WIDTH = 200;
export const STEP_HEIGHT = 54;
const ROW_PITCH = STEP_HEIGHT + 44;
const LANE_WIDTH = 4;
const GAP = 20;
const MIN_COLUMNS = 5;
const SWEEPS = 4;

type Step = Pick<GraphStep, "id" | "needs">;

/** The middle of a top edge. */
export interface Point {
  readonly x: number;
  readonly y: number;
}

/** A step's place in a row, or a lane that wires take through that row. */
interface Slot {
  x: number;
  readonly y: number;
  readonly width: number;
  readonly above: Set<Slot>;
  readonly below: Set<Slot>;
}

export interface Wire {
  readonly from: string;
  readonly to: string;
  /** One for each row, with both steps. */
  readonly points: readonly Point[];
}

export interface Layout {
  readonly places: ReadonlyMap<string, Point>;
  readonly wires: readonly Wire[];
  readonly bounds: Point & { readonly width: number; readonly height: number };
}

/** Each after all that it needs, and without the needs that another of its needs implies. */
function reduced(steps: readonly Step[]): Step[] {
  const waiting = new Map(steps.map(({ id, needs }) => [id, needs.length]));
  const followers = new Map(steps.map(({ id }) => [id, [] as Step[]]));
  for (const step of steps) for (const need of step.needs) followers.get(need)?.push(step);
  const sorted = steps.filter(({ needs }) => needs.length === 0);
  // An array's loop also visits what is added to it.
  for (const { id } of sorted) {
    for (const next of followers.get(id) ?? []) {
      waiting.set(next.id, (waiting.get(next.id) as number) - 1);
      if (waiting.get(next.id) === 0) sorted.push(next);
    }
  }
  const sets = new Map<string, { own: bigint; ancestors: bigint }>();
  return sorted.map(({ id, needs }, index) => {
    const above = needs.map((need) => sets.get(need) as { own: bigint; ancestors: bigint });
    const implied = above.reduce((all, { ancestors }) => all | ancestors, 0n);
    sets.set(id, { own: 1n << BigInt(index), ancestors: above.reduce((all, { own }) => all | own, implied) });
    return { id, needs: needs.filter((_, at) => !((above[at]?.own as bigint) & implied)) };
  });
}

/** A row that is full spills into the next, so that hundreds of steps side by side make a block and not a line. */
function rowsOf(steps: readonly Step[]): Map<string, number> {
  const columns = Math.max(MIN_COLUMNS, Math.ceil(Math.sqrt(steps.length / 2)));
  const rowOf = new Map<string, number>();
  const filled: number[] = [];
  for (const { id, needs } of steps) {
    let row = needs.reduce((lowest, need) => Math.max(lowest, (rowOf.get(need) as number) + 1), 0);
    while (filled[row] === columns) row++;
    filled[row] = (filled[row] ?? 0) + 1;
    rowOf.set(id, row);
  }
  return rowOf;
}

function mean(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

function widthOf(row: readonly Slot[]): number {
  return row.reduce((sum, { width }) => sum + width + GAP, -GAP);
}

/** Puts each slot as near to its neighbours on one side as it can be. Slots that would overlap move as one block. */
function settle(row: Slot[], side: "above" | "below", room: number): void {
  const wishes = row.map((slot) => ({ slot, x: slot[side].size ? mean([...slot[side]].map(({ x }) => x)) : slot.x }));
  wishes.sort((a, b) => a.x - b.x || a.slot.x - b.slot.x);
  const blocks: { count: number; shift: number }[] = [];
  let edge = 0;
  for (const { slot, x } of wishes) {
    slot.x = edge + slot.width / 2;
    edge += slot.width + GAP;
    let block = { count: 1, shift: x - slot.x };
    for (let last = blocks.at(-1); last && last.shift > block.shift; last = blocks.at(-1)) {
      const count = last.count + block.count;
      block = { count, shift: (last.shift * last.count + block.shift * block.count) / count };
      blocks.pop();
    }
    blocks.push(block);
  }
  // Unbounded, each row could lean on the last, and the whole would drift sideways.
  const bounded = (shift: number): number => Math.min(Math.max(shift, -room / 2), room / 2 - widthOf(row));
  const shifts = blocks.flatMap(({ count, shift }) => Array<number>(count).fill(bounded(shift)));
  for (const [index, { slot }] of wishes.entries()) slot.x += shifts[index] as number;
}

export function layOut(given: readonly Step[]): Layout {
  const steps = reduced(given);
  const rowOf = rowsOf(steps);
  const rows: Map<string, Slot>[] = [];
  function slotAt(row: number, key: string, width: number): Slot {
    rows[row] ??= new Map();
    const slot = rows[row].get(key) ?? { x: 0, y: row * ROW_PITCH, width, above: new Set(), below: new Set() };
    rows[row].set(key, slot);
    return slot;
  }
  const places = new Map(steps.map(({ id }) => [id, slotAt(rowOf.get(id) as number, id, STEP_WIDTH)]));
  const fanOut = new Map<string, number>();
  for (const need of steps.flatMap(({ needs }) => needs)) fanOut.set(need, (fanOut.get(need) ?? 0) + 1);

  const wires = steps.flatMap(({ id: to, needs }) =>
    needs.map((from) => {
      // The wires that leave one step share a lane, or else those that reach one.
      const lane = (fanOut.get(from) as number) >= needs.length ? `from ${from}` : `to ${to}`;
      const points = [places.get(from) as Slot];
      for (let row = (rowOf.get(from) as number) + 1; row <= (rowOf.get(to) as number); row++) {
        const last = points.at(-1) as Slot;
        const next = row === rowOf.get(to) ? (places.get(to) as Slot) : slotAt(row, lane, LANE_WIDTH);
        last.below.add(next);
        next.above.add(last);
        points.push(next);
      }
      return { from, to, points };
    }),
  );

  const slots = rows.map((row) => [...row.values()]);
  const room = Math.max(...slots.map(widthOf));
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    if (sweep > 0) for (const row of slots.toReversed()) settle(row, "below", room);
    for (const row of slots) settle(row, "above", room);
  }
  const left = slots.flat().reduce((least, { x, width }) => Math.min(least, x - width / 2), Infinity);
  const right = slots.flat().reduce((most, { x, width }) => Math.max(most, x + width / 2), -Infinity);
  const height = (rows.length - 1) * ROW_PITCH + STEP_HEIGHT;
  return { places, wires, bounds: { x: left, y: 0, width: right - left, height } };
}

/** As an SVG path. A stretch that several wires share is drawn once. */
export function pathOf(wires: readonly Wire[]): string {
  const stretches = wires.flatMap(({ points }) =>
    points.slice(1).map((to, index) => {
      const from = points[index] as Point;
      const [start, middle] = [from.y + STEP_HEIGHT, (from.y + STEP_HEIGHT + to.y) / 2];
      const [x1, x2] = [Math.round(from.x), Math.round(to.x)];
      return `M${x1} ${index === 0 ? start : from.y}V${start}C${x1} ${middle} ${x2} ${middle} ${x2} ${to.y}`;
    }),
  );
  return [...new Set(stretches)].join("");
}

/** The step that an arrow key leads to: the nearest in the same row, or in the next row up or down. */
export function neighbourOf({ places }: Layout, id: string, across: number, down: number): string | undefined {
  const here = places.get(id) as Point;
  const ahead = [...places].filter(
    ([, { x, y }]) => y === here.y + down * ROW_PITCH && (down !== 0 || Math.sign(x - here.x) === across),
  );
  return ahead.sort(([, a], [, b]) => Math.abs(a.x - here.x) - Math.abs(b.x - here.x))[0]?.[0];
}
