export type Point = readonly [x: number, y: number];

const WINDOWS = 15;
export const LEAST_WINDOWS = 3;

/** Garbage and faults only ever add to a reading, and a leak lifts its floor. */
export function lowestOfEach(grouped: readonly (readonly [group: number, point: Point])[]): Point[] {
  const lowest = new Map<number, Point>();
  for (const [group, point] of grouped) if (point[1] < (lowest.get(group)?.[1] ?? Infinity)) lowest.set(group, point);
  return [...lowest.values()];
}

/**
 * Takes the lowest point in each of some equal windows, and gives the median of the slopes between each two
 * (Theil-Sen), which a few stray ones do not move. Undefined if too few windows have a point.
 */
export function slopeOf(points: readonly Point[], from: number, to: number): number | undefined {
  const windowOf = ([x]: Point): number => Math.min(Math.floor((WINDOWS * (x - from)) / (to - from)), WINDOWS - 1);
  const floors = lowestOfEach(points.filter(([x]) => x >= from).map((point) => [windowOf(point), point]));
  if (floors.length < LEAST_WINDOWS) return undefined;
  const slopes = floors.flatMap(([x, y], index) => floors.slice(0, index).map(([x0, y0]) => (y - y0) / (x - x0)));
  return slopes.sort((a, b) => a - b)[slopes.length >> 1];
}
