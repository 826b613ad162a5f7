import type { Stop } from "./mesh.ts";

export interface Listeners<Args extends unknown[]> {
  add(listener: (...args: Args) => void): Stop;
  emit(...args: Args): void;
}

export function createListeners<Args extends unknown[] = []>(): Listeners<Args> {
  const all = new Set<{ listener: (...args: Args) => void }>();
  return {
    add(listener) {
      const entry = { listener };
      all.add(entry);
      return () => void all.delete(entry);
    },
    emit(...args) {
      for (const { listener } of all) listener(...args);
    },
  };
}
