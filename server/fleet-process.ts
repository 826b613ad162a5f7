import { networkInterfaces } from "node:os";
import { join } from "node:path";
import { type Aggregator, collectDefaultMetrics, Gauge, register as registry } from "prom-client";
import type { Mesh } from "../mesh/mesh.ts";
import { type Outbox, openOutbox } from "../mesh/outbox.ts";
import { type Announcer, announcePresence } from "../mesh/presence.ts";
import { VERSION } from "../platform/version.ts";
import type { Failure } from "../proto/failure.ts";
import type { ProcessReport, Tier } from "../proto/fleet/report.ts";
import { SECOND } from "../proto/units.ts";
import { Tracer } from "../tracing/tracer.ts";
import type { Life } from "./lifecycle.ts";
import type { Seat } from "./options.ts";

const MAX_WARNING_LENGTH = 2000;
const MAX_LISTED = 100;

/** Something that runs in this process and has a say in its report. */
export interface Part {
  readonly tier?: Tier;
  readonly url?: string;
  load?(): { open: number; finished: number };
  warnings?(): readonly string[];
  unreadiness?(): Failure | undefined;
  details?(): Partial<ProcessReport>;
  /** Has the last word on the report. */
  amend?(report: ProcessReport): ProcessReport;
}

/** `aggregator` says how the values of several workers become one. */
export function gauge(name: string, help: string, read: () => number, aggregator: Aggregator = "sum"): void {
  const made: Gauge = new Gauge({ name, help, aggregator, collect: () => made.set(read()) });
}

/** For a reading that takes a descriptor. While none is free, the last one stands. */
function orLastKnown<T>(read: () => T, last: T): () => T {
  return () => {
    try {
      last = read();
    } catch {}
    return last;
  };
}

const rssBytes = orLastKnown(process.memoryUsage.rss, 0);
const machineAddresses = orLastKnown(() => {
  const assigned = Object.values(networkInterfaces()).flatMap((entries = []) => entries);
  return assigned.flatMap(({ address, internal }) => (internal ? [] : address)).slice(0, MAX_LISTED);
}, []);

/** This process as one of the fleet: its mesh, its outbox, and what it says of itself. */
export class Member implements Seat {
  readonly name: string;
  readonly folder: string;
  readonly life: Life;
  readonly mesh: Mesh;
  readonly outbox: Outbox;
  readonly registry = registry;
  readonly tracer: Tracer;
  readonly #parts: Part[] = [];
  readonly #startedAt = new Date().toISOString();
  #starting = true;
  #announcer: Announcer | undefined;
  #measured = { at: performance.now(), cpu: process.cpuUsage(), finished: 0, rates: { cpu: 0, perSecond: 0 } };

  static async join(life: Life, seat: Seat, mesh: Mesh): Promise<Member> {
    life.onStop(() => mesh.close());
    const outbox = await openOutbox({ folder: join(seat.folder, "outbox"), mesh, log: life.log });
    life.onStop(() => outbox.close());
    return new Member(life, seat, mesh, outbox);
  }

  private constructor(life: Life, { name, folder }: Seat, mesh: Mesh, outbox: Outbox) {
    this.name = name;
    this.folder = folder;
    this.life = life;
    this.mesh = mesh;
    this.outbox = outbox;
    this.tracer = new Tracer(name, registry, life.log);
    this.tracer.settings = life.settings.tracing;
    life.onSettings(({ tracing }) => {
      this.tracer.settings = tracing;
    });
    collectDefaultMetrics({ eventLoopMonitoringPrecision: 100 });
    gauge("pcx_outbox_bytes", "Log records that wait on disk to be shipped.", () => outbox.stats().bytes);
    gauge(
      "pcx_outbox_dropped_records",
      "Log records ever dropped at a full outbox or disk.",
      () => outbox.stats().dropped,
    );
  }

  add(part: Part): void {
    this.#parts.push(part);
  }

  /** Call when every part has started. From then on the fleet hears of this process, or `relay` does. */
  ready(relay?: (report: ProcessReport) => void): void {
    this.#starting = false;
    this.#announcer = announcePresence(this.mesh, () => this.#report(), relay);
    this.life.onStop(() => {
      this.#announcer?.leave();
      this.#announcer = undefined;
    });
  }

  /** Tells the fleet of a change now, without waiting for the next round. */
  announce(): void {
    this.#announcer?.announce();
  }

  unreadiness(): Failure | undefined {
    if (this.#starting) return { code: "unavailable", detail: "this process is starting; try again" };
    return this.#parts.map((part) => part.unreadiness?.()).find(Boolean);
  }

  #report(): ProcessReport {
    const parts = this.#parts;
    const unreadiness = this.unreadiness();
    const warnings = [unreadiness?.detail, this.life.reloadFailure, ...parts.flatMap((part) => part.warnings?.())];
    const report: ProcessReport = {
      tiers: parts.flatMap(({ tier }) => tier ?? []),
      version: VERSION,
      pid: process.pid,
      startedAt: this.#startedAt,
      ready: !unreadiness,
      warnings: [...new Set(warnings)]
        .flatMap((warning) => warning?.slice(0, MAX_WARNING_LENGTH) ?? [])
        .slice(0, MAX_LISTED),
      urls: parts.flatMap(({ url }) => url ?? []),
      addresses: machineAddresses(),
      load: this.#load(),
      outbox: this.outbox.stats(),
      ...Object.assign({}, ...parts.map((part) => part.details?.())),
    };
    return parts.reduce((amended, part) => part.amend?.(amended) ?? amended, report);
  }

  #load(): ProcessReport["load"] {
    const loads = this.#parts.flatMap((part) => part.load?.() ?? []);
    const finished = loads.reduce((sum, load) => sum + load.finished, 0);
    const seconds = (performance.now() - this.#measured.at) / SECOND;
    // A roll call can come just after a round, and so short a span would say nothing.
    if (seconds > 0.5) {
      const { user, system } = process.cpuUsage(this.#measured.cpu);
      const rates = { cpu: (user + system) / 1e6 / seconds, perSecond: (finished - this.#measured.finished) / seconds };
      this.#measured = { at: performance.now(), cpu: process.cpuUsage(), finished, rates };
    }
    return {
      ...this.#measured.rates,
      rssBytes: rssBytes(),
      open: loads.reduce((sum, { open }) => sum + open, 0),
    };
  }
}
