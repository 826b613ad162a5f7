import { documentKey, type Named } from "../../proto/config/documents.ts";
import { DEFAULT_WORKSPACE } from "../../proto/fields.ts";
import type { ConnectionEvents } from "./connection-events.ts";

const MAX_SHOWN = 20;
const KINDS = ["breaker", "token", "secret"] as const;

/** What is wrong with connections now, for `pcx status` and `connection.failing`. A change to a connection clears it. */
export class ConnectionWarnings {
  readonly #texts = new Map<string, string>();
  readonly #events: ConnectionEvents;

  constructor(events: ConnectionEvents) {
    this.#events = events;
  }

  get all(): string[] {
    const texts = [...this.#texts.values()];
    const hidden = texts.length - MAX_SHOWN;
    return hidden > 0 ? [...texts.slice(0, MAX_SHOWN), `and ${hidden} more like these; see \`pcx logs\``] : texts;
  }

  set({ workspace, name }: Named, kind: (typeof KINDS)[number], text: string | undefined): void {
    const key = `${kind} ${documentKey("connection", workspace, name)}`;
    if (text === undefined) this.#texts.delete(key);
    else this.#texts.set(key, workspace === DEFAULT_WORKSPACE ? text : `in workspace ${workspace}, ${text}`);
    if (text !== undefined) this.#events.failing({ workspace, name }, kind, text);
  }

  forget(changedKeys: readonly string[]): void {
    for (const key of changedKeys) for (const kind of KINDS) this.#texts.delete(`${kind} ${key}`);
  }
}
