/** First in, first out within each group. The groups take turns. */
export class FairQueue<Item> {
  readonly #groups = new Map<string, Set<Item>>();
  readonly #groupOf = new Map<Item, string>();

  get size(): number {
    return this.#groupOf.size;
  }

  add(item: Item, group: string): void {
    this.#groupOf.set(item, group);
    this.#groups.set(group, (this.#groups.get(group) ?? new Set<Item>()).add(item));
  }

  delete(item: Item): void {
    const group = this.#groupOf.get(item);
    if (group === undefined) return;
    this.#groupOf.delete(item);
    const items = this.#groups.get(group) as Set<Item>;
    items.delete(item);
    if (items.size === 0) this.#groups.delete(group);
  }

  shift(): Item | undefined {
    for (const [group, items] of this.#groups) {
      this.#groups.delete(group);
      this.#groups.set(group, items);
      const [item] = items;
      this.delete(item as Item);
      return item;
    }
    return undefined;
  }
}
