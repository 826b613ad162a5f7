import { setTimeout as sleep } from "node:timers/promises";
import { SILENT_AFTER_MS } from "../proto/fleet/presence.ts";
import { ProcessReport } from "../proto/fleet/report.ts";
import { MINUTE, SECOND } from "../proto/units.ts";
import { decodeJson, encodeJson } from "./format.ts";
import { createListeners } from "./listeners.ts";
import type { Mesh, Stop } from "./mesh.ts";

const ANNOUNCE_MS = SECOND;
const FORGET_AFTER_MS = 10 * MINUTE;
const PROBE_MS = 250;
const NOTHING = new Uint8Array(0);

export interface Announcer {
  /** Reports now, without waiting for the next heartbeat. */
  announce(): void;
  /** Announces a clean exit, so that the missing heartbeats are not taken for a crash. */
  leave: Stop;
}

/** With `relay`, the reports go to another process, which speaks for this one. */
export function announcePresence(
  mesh: Mesh,
  report: () => ProcessReport,
  relay?: (report: ProcessReport) => void,
): Announcer {
  const announce = (): void => (relay ? relay(report()) : mesh.broadcast.publish("presence", encodeJson(report())));
  const timer = setInterval(announce, ANNOUNCE_MS).unref();
  const stopAnswering = mesh.broadcast.subscribe("roll-call", announce);
  announce();
  return {
    announce,
    leave(): void {
      clearInterval(timer);
      stopAnswering();
      if (!relay) mesh.broadcast.publish("presence", NOTHING);
    },
  };
}

export interface Heartbeat {
  readonly name: string;
  readonly report: ProcessReport;
  readonly heardAt: number;
}

/** The processes that have been heard from. */
export class Fleet {
  readonly #mesh: Mesh;
  readonly #heartbeats = new Map<string, Heartbeat>();
  readonly #listeningSince = performance.now();
  readonly #changes = createListeners<[]>();
  /** Called when a process is first heard from, starts again, or says goodbye. */
  readonly onChange = this.#changes.add;
  readonly close: Stop;

  constructor(mesh: Mesh) {
    this.#mesh = mesh;
    this.close = mesh.broadcast.subscribe("presence", (body, name, role) => {
      const key = `${role}/${name}`;
      const report = readReport(body, role);
      const isNew = report?.startedAt !== this.#heartbeats.get(key)?.report.startedAt;
      if (report) this.#heartbeats.set(key, { name, report, heardAt: Date.now() });
      else this.#heartbeats.delete(key);
      if (isNew) this.#changes.emit();
    });
    mesh.broadcast.publish("roll-call", NOTHING);
  }

  /** Those that fell silent are included for a while, so that an operator sees them. */
  all(): Heartbeat[] {
    for (const [key, { heardAt }] of this.#heartbeats) {
      if (Date.now() - heardAt > FORGET_AFTER_MS) this.#heartbeats.delete(key);
    }
    return [...this.#heartbeats.values()];
  }

  live(): Heartbeat[] {
    return this.all().filter(({ heardAt }) => Date.now() - heardAt < SILENT_AFTER_MS);
  }

  /** The names of the processes that are too old for a storage format. A silent one counts, since it may be serving. */
  unableToRead(format: number): string[] {
    return this.all()
      .flatMap(({ name, report }) => ((report.format ?? 1) < format ? name : []))
      .sort();
  }

  /** Resolves once it has listened for so long that a process which it has not heard is silent. */
  async settle(): Promise<void> {
    await sleep(Math.max(0, this.#listeningSince + SILENT_AFTER_MS - performance.now()));
    await this.probe();
  }

  /** Asks every process for a fresh report, and gives them a moment to answer. */
  async probe(): Promise<void> {
    this.#mesh.broadcast.publish("roll-call", NOTHING);
    await sleep(PROBE_MS);
  }
}

/** A node runs other people's code, so its report may be anything. */
function readReport(body: Uint8Array, role: string | undefined): ProcessReport | undefined {
  try {
    const report = ProcessReport.parse(decodeJson(body));
    return role === "node" ? { ...report, tiers: ["node"], urls: [], proxy: undefined } : report;
  } catch {
    return undefined;
  }
}
