import { expect, test } from "vitest";
import { layOut, neighbourOf, STEP_WIDTH } from "./layout.ts";

const graphOf = (count: number, needsOf: (index: number) => number[]) =>
  Array.from({ length: count }, (_, index) => ({ id: `s${index}`, needs: needsOf(index).map((need) => `s${need}`) }));
const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);

test.each([
  ["the longest chain, written backwards", graphOf(5000, (i) => (i < 4999 ? [i + 1] : []))],
  ["a small fan that wraps", graphOf(24, (i) => (i === 0 ? [] : i < 23 ? [0] : range(1, 23)))],
  ["a fan", graphOf(500, (i) => (i === 0 ? [] : i < 499 ? [0] : range(1, 499)))],
  ["a tangle", graphOf(500, (i) => (i < 9 ? [] : [...new Set([(i * 7919) % (i - 1), (i * 104_729) % (i - 4)])]))],
])("in %s, each step is below its needs, and no step or edge lies on another step", (_, steps) => {
  const { positions, edges, width } = layOut(steps);
  expect(width).toBeLessThan(40 * STEP_WIDTH);
  expect(positions.size).toBe(steps.length);
  const misplaced = steps.filter(({ id, needs }) => needs.some((need) => positions.get(need).y >= positions.get(id).y));
  expect(misplaced).toEqual([]);
  const rows = new Map<number, { x: number }[]>();
  for (const place of positions.values()) rows.set(place.y, [...(rows.get(place.y) ?? []), place]);
  const near = ({ x, y }, room) => rows.get(y).filter((step) => Math.abs(step.x - x) < room).length;
  expect([...positions.values()].filter((step) => near(step, STEP_WIDTH) > 1)).toEqual([]);
  const waypoints = edges.flatMap(({ points }) => points.slice(1, -1));
  expect(waypoints.filter((point) => near(point, STEP_WIDTH / 2) > 0)).toEqual([]);
});

test("a diamond is symmetric, has no edge that the others imply, and can be walked with the arrow keys", () => {
  const layout = layOut(graphOf(4, (i) => [[], [0], [0], [0, 1, 2]][i]));
  expect(layout.edges.map(({ from, to }) => from + to)).toEqual(["s0s1", "s0s2", "s1s3", "s2s3"]);
  const [top, left, right, bottom] = [...layout.positions.values()].map(({ x }) => x);
  expect([bottom, (left + right) / 2]).toEqual([top, top]);
  const walks = [neighbourOf(layout, "s1", 1, 0), neighbourOf(layout, "s1", -1, 0), neighbourOf(layout, "s2", 0, 1)];
  expect(walks).toEqual(["s2", undefined, "s3"]);
});

test.each([3, 100])("%i rows of parallel steps are in the order in which they were written", (rows) => {
  const { positions } = layOut(graphOf(3 * rows, (i) => (i < 3 ? [] : [i - 3])));
  const [first, second, third] = [...positions.values()].map(({ x }) => x);
  expect([first < second, second < third]).toEqual([true, true]);
});
