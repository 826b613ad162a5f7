/** What usage is summed by. Apart from its schemas, since `pcx --help` lists these and loads no zod. */
export const DIMENSIONS = ["day", "caller", "workflow", "connection", "model"] as const;
export type Dimension = (typeof DIMENSIONS)[number];

export function dimensionsIn(text: string): Dimension[] {
  return (text.toLowerCase().match(/[^\s,]+/g) ?? []) as Dimension[];
}
