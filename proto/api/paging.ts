/** Lists that are in order of name. */
import { z } from "zod";
import { numeric } from "../fields.ts";

export const PageQuery = z.strictObject({
  after: z.string().max(200).optional().describe("What ended the page before: its `next`, or else its last name."),
  limit: numeric(z.int().min(1).max(1000)).optional(),
});
export type PageQuery = z.infer<typeof PageQuery>;

export const NamesQuery = PageQuery.extend({
  search: z.string().max(200).optional().describe("Only names that hold this, in any letter case."),
});
export type NamesQuery = z.infer<typeof NamesQuery>;

export interface Page<Item> {
  readonly items: Item[];
  /** Set if there may be more, even when this page is short. */
  readonly next?: string | undefined;
}

export function pageOf<Item>(item: z.ZodType<Item>): z.ZodType<Page<Item>> {
  return z.object({ items: z.array(item), next: z.string().optional().describe("Set if there may be more.") });
}

/** With no `limit`, all. A page that is shorter than `limit` is the last. */
export function pickPage<Item>(
  sorted: readonly Item[],
  nameOf: (item: Item) => string,
  { after = "", limit, search = "" }: NamesQuery,
): Item[] {
  const wanted = search.trim().toLowerCase();
  return sorted.filter((item) => nameOf(item) > after && nameOf(item).toLowerCase().includes(wanted)).slice(0, limit);
}
