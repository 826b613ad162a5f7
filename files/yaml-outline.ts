/** What a YAML text's value does not show, read from the parser's events. */
import {
  COLLECTION_STYLE,
  EVENT_ID,
  type Event,
  getScalarValue,
  type MappingEvent,
  SCALAR_STYLE,
  type ScalarEvent,
} from "js-yaml";
import type { Path } from "../proto/validation.ts";

/** With each alias written out. A few lines of aliases of aliases can stand for billions. */
export const MAX_VALUES = 5_000_000;
const MERGE_KEY = "<<";

/** What word processors and web pages put in place of a quote or a space. */
export const LOOK_ALIKES = [
  { signs: /[“”„‘’]/, misread: /^[“”„‘’].*[“”‘’]$/s, advice: "typographic quotes; type straight ones" },
  {
    signs: /[\u00a0\u2000-\u200b\u202f\u3000\ufeff]/,
    misread: /(^-?|:|\n *)[\u00a0\u2000-\u200b\u202f\u3000\ufeff]|[\u00a0\u2000-\u200b\u202f\u3000\ufeff](#|$)/,
    advice: "a non-breaking or invisible space; type a plain one",
  },
] as const;

export class YamlFault extends Error {
  readonly offset: number;

  constructor(offset: number, message: string) {
    super(message);
    this.offset = offset;
  }
}

/** Where a value's key stands, or the value itself in a list. */
interface Place {
  readonly offset: number;
  readonly below: Map<string | number, Place> | undefined;
}

type Node = Extract<Event, { anchorStart: number }>;

/** Walks one document, refusing what would be misread. It also marks each key as text, so that `007` is not `7`. */
export class YamlOutline {
  readonly #text: string;
  readonly #events: readonly Event[];
  readonly #keepsPlaces: boolean;
  readonly #anchors = new Map<string, { values: number; below: Place["below"] }>();
  readonly #top: Place;
  #next = 1;
  #values = 0;

  /** Places are a third of the cost, and only a mistake needs them. */
  constructor(text: string, events: readonly Event[], { keepsPlaces }: { keepsPlaces: boolean }) {
    this.#text = text;
    this.#events = events;
    this.#keepsPlaces = keepsPlaces;
    this.#top = { offset: 0, below: events.length > 0 ? this.#walk() : undefined };
    const second = events[this.#next + 2] as Node | undefined;
    if (!second) return;
    const dashes = text.lastIndexOf("\n---", startOf(second) < 0 ? text.length : startOf(second)) + 1;
    throw new YamlFault(dashes, "a second document starts here; remove this ---");
  }

  /** Of the value's key, or of the nearest thing above it that was written. */
  offsetOf(path: Path): number {
    let place = this.#top;
    for (const step of path) {
      const next = place.below?.get(step as string | number);
      if (!next) break;
      place = next.offset < 0 ? { ...next, offset: place.offset } : next;
    }
    return place.offset;
  }

  #walk(): Place["below"] {
    const node = this.#events[this.#next++] as Node;
    const name = node.anchorStart < 0 ? undefined : this.#text.slice(node.anchorStart, node.anchorEnd);
    if (node.type === EVENT_ID.ALIAS) return this.#expand(name as string, node.anchorStart);
    if (node.type === EVENT_ID.SCALAR) this.#checkTyping(node);
    const before = this.#values++;
    if (name !== undefined) this.#anchors.delete(name);
    const below = node.type === EVENT_ID.SCALAR ? undefined : this.#walkInside(node);
    if (name !== undefined) this.#anchors.set(name, { values: this.#values - before, below });
    return below;
  }

  #walkInside(parent: Node): Place["below"] {
    const below = this.#keepsPlaces ? new Map<string | number, Place>() : undefined;
    for (let index = 0; this.#events[this.#next]?.type !== EVENT_ID.POP; index++) {
      const first = this.#events[this.#next] as Node;
      if (parent.type === EVENT_ID.MAPPING) this.#takeKey(parent);
      const inside = this.#walk();
      const step = below && parent.type === EVENT_ID.MAPPING ? getScalarValue(this.#text, first as ScalarEvent) : index;
      below?.set(step, { offset: startOf(first), below: inside });
    }
    this.#next++;
    return below;
  }

  #takeKey(mapping: MappingEvent): void {
    const key = this.#events[this.#next++] as Node;
    if (key.type !== EVENT_ID.SCALAR)
      throw new YamlFault(startOf(key), "a key must be text; put a value that starts with {{ in quotes");
    this.#checkTyping(key);
    if (key.style === SCALAR_STYLE.PLAIN && key.fast && !this.#text.startsWith(MERGE_KEY, key.valueStart))
      key.style = SCALAR_STYLE.SINGLE_QUOTED;
    if (mapping.style !== COLLECTION_STYLE.FLOW) return;
    const colon = /["']?\s*:/y;
    colon.lastIndex = key.valueEnd;
    // The key is not quoted back, since in `{ token:sk-123 }` the secret is part of it.
    const advice = "inside { }, write key: value with a space after the colon, and quote a value that holds a comma";
    if (!colon.test(this.#text)) throw new YamlFault(key.valueStart, advice);
  }

  /** YAML takes these for part of the value, so a password would silently be another. */
  #checkTyping({ style, valueStart, valueEnd }: ScalarEvent): void {
    if (style !== SCALAR_STYLE.PLAIN || valueStart < 0) return;
    const written = this.#text.slice(valueStart, valueEnd);
    for (const { misread, advice } of LOOK_ALIKES) {
      const found = misread.exec(written);
      const offset = found && valueStart + found.index + found[0].length - 1;
      if (offset !== null)
        throw new YamlFault(offset, `this line has ${advice}, or quote the whole value to keep it as it is`);
    }
  }

  #expand(name: string, offset: number): Place["below"] {
    const anchor = this.#anchors.get(name);
    if (!anchor) throw new YamlFault(offset, "a value that starts with * names an anchor above it; put it in quotes");
    this.#values += anchor.values;
    if (this.#values > MAX_VALUES)
      throw new YamlFault(offset, `aliases make this file over ${MAX_VALUES} values long; use fewer`);
    return anchor.below;
  }
}

/** Below 0 for a value that is left empty. */
function startOf(node: Node): number {
  if (node.type === EVENT_ID.ALIAS) return node.anchorStart;
  return node.type === EVENT_ID.SCALAR ? node.valueStart : node.start;
}
