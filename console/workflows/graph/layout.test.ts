import { expect, test } from "vitest";
import { layOut, neighbourOf, STEP_WIDTH } from "./layout.ts";

const graphOf = (count: number, needsOf: (index: number) => number[]) =>
  Array.from({ length: count }, (_, index) => ({ id: `s${index}`, needs: needsOf(index).map((need) => `s${need}`) }));
const range = (from: number, to: number) => Array.from({ length: to - from }, (_, index) => from + index);

test.each([
  ["the longest chain, written backwards", graphOf(5000, (i) => (i < 4999 ? [i + 1] : []))],
  ["a fan", graphOf(500, (i) => (i === 0 ? [] : i < 499 ? [0] : range(1, 499)))],
  ["a tangle", graphOf(500, (i) => (i < 9 ? [] : [...new Set([(i * 7919) % (i - 1), (i * 104_729) % (i - 4)])]))],
])("in %s, each step is below its needs, and no step or wire lies on another step", (_, steps) => {
  const { places, wires, bounds } = layOut(steps);
  expect(bounds.width).toBeLessThan(40 * STEP_WIDTH);
  expect(places.size).toBe(steps.length);
  const misplaced = steps.filter(({ id, needs }) => needs.some((need) => places.get(need).y >= places.get(id).y));
  expect(misplaced).toEqual([]);
  const rows = new Map<number, { x: number }[]>();
  for (const place of places.values()) rows.set(place.y, [...(rows.get(place.y) ?? []), place]);
  const crowds = (point, room) => rows.get(point.y).some((step) => step !== point && Math.abs(step.x - point.x) < room);
  expect([...places.values()].some((step) => crowds(step, STEP_WIDTH))).toBe(false);
  expect(wires.flatMap(({ points }) => points).some((point) => crowds(point, STEP_WIDTH / 2))).toBe(false);
});

test("a diamond is symmetric, has no wire that the others imply, and can be walked with the arrow keys", () => {
  const layout = layOut(graphOf(4, (i) => [[], [0], [0], [0, 1, 2]][i]));
  expect(layout.wires.map(({ from, to }) => from + to)).toEqual(["s0s1", "s0s2", "s1s3", "s2s3"]);
  const [top, left, right, bottom] = [...layout.places.values()].map(({ x }) => x);
  expect([bottom, (left + right) / 2]).toEqual([top, top]);
  const walks = [neighbourOf(layout, "s1", 1, 0), neighbourOf(layout, "s1", -1, 0), neighbourOf(layout, "s2", 0, 1)];
  expect(walks).toEqual(["s2", undefined, "s3"]);
});
