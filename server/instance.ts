import { join } from "node:path";
import { type Aggregator, collectDefaultMetrics, Gauge, register as registry } from "prom-client";
import { FORMAT_VERSION } from "../mesh/format.ts";
import { machineAddresses } from "../mesh/gateway-addresses.ts";
import type { Mesh } from "../mesh/mesh.ts";
import { type Outbox, openOutbox } from "../mesh/outbox.ts";
import { type Announcer, announcePresence } from "../mesh/presence.ts";
import { VERSION } from "../platform/version.ts";
import type { Failure } from "../proto/failure.ts";
import type { ProcessReport, Tier } from "../proto/fleet/report.ts";
import { SECOND } from "../proto/units.ts";
import { Tracer } from "../tracing/tracer.ts";
import type { Lifecycle } from "./lifecycle.ts";
import type { InstanceId } from "./options.ts";

const MAX_WARNING_LENGTH = 2000;
const MAX_LISTED = 100;

/** Something that runs in this process and contributes to its heartbeat. */
export interface Component {
  readonly tier?: Tier;
  readonly url?: string;
  load?(): { open: number; finished: number };
  warnings?(): readonly string[];
  whyNotReady?(): Failure | undefined;
  details?(): Partial<ProcessReport>;
  /** Changes the report once all components have contributed. */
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
const ownAddresses = orLastKnown(machineAddresses, []);

/** This process as one of the fleet: its mesh, its outbox, and its heartbeat. */
export class Instance implements InstanceId {
  readonly name: string;
  readonly folder: string;
  readonly lifecycle: Lifecycle;
  readonly mesh: Mesh;
  readonly outbox: Outbox;
  readonly registry = registry;
  readonly tracer: Tracer;
  readonly #components: Component[] = [];
  readonly #startedAt = new Date().toISOString();
  #starting = true;
  #announcer: Announcer | undefined;
  #measured = { at: performance.now(), cpu: process.cpuUsage(), finished: 0, rates: { cpu: 0, perSecond: 0 } };

  static async join(lifecycle: Lifecycle, instanceId: InstanceId, mesh: Mesh): Promise<Instance> {
    lifecycle.onStop(() => mesh.close());
    const outbox = await openOutbox({ folder: join(instanceId.folder, "outbox"), mesh, log: lifecycle.log });
    lifecycle.onStop(() => outbox.close());
    return new Instance(lifecycle, instanceId, mesh, outbox);
  }

  private constructor(lifecycle: Lifecycle, { name, folder }: InstanceId, mesh: Mesh, outbox: Outbox) {
    this.name = name;
    this.folder = folder;
    this.lifecycle = lifecycle;
    this.mesh = mesh;
    this.outbox = outbox;
    this.tracer = new Tracer(name, registry, lifecycle.log);
    this.tracer.settings = lifecycle.settings.tracing;
    lifecycle.onSettings(({ tracing }) => {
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

  add(component: Component): void {
    this.#components.push(component);
  }

  /** Call when every component has started. From then on the fleet hears of this process, or `relay` does. */
  ready(relay?: (report: ProcessReport) => void): void {
    this.#starting = false;
    this.#announcer = announcePresence(this.mesh, () => this.#report(), relay);
    this.lifecycle.onStop(() => {
      this.#announcer?.leave();
      this.#announcer = undefined;
    });
  }

  /** Tells the fleet of a change now, without waiting for the next heartbeat. */
  announce(): void {
    this.#announcer?.announce();
  }

  whyNotReady(): Failure | undefined {
    if (this.#starting) return { code: "unavailable", detail: "this process is starting; try again" };
    return this.#components.map((component) => component.whyNotReady?.()).find(Boolean);
  }

  #report(): ProcessReport {
    const components = this.#components;
    const whyNotReady = this.whyNotReady();
    const warnings = [
      whyNotReady?.detail,
      this.lifecycle.reloadFailure,
      ...components.flatMap((component) => component.warnings?.()),
    ];
    const report: ProcessReport = {
      tiers: components.flatMap(({ tier }) => tier ?? []),
      version: VERSION,
      format: FORMAT_VERSION,
      pid: process.pid,
      startedAt: this.#startedAt,
      ready: !whyNotReady,
      warnings: [...new Set(warnings)]
        .flatMap((warning) => warning?.slice(0, MAX_WARNING_LENGTH) ?? [])
        .slice(0, MAX_LISTED),
      urls: components.flatMap(({ url }) => url ?? []),
      addresses: ownAddresses(),
      load: this.#load(),
      outbox: this.outbox.stats(),
      ...Object.assign({}, ...components.map((component) => component.details?.())),
    };
    return components.reduce((amended, component) => component.amend?.(amended) ?? amended, report);
  }

  #load(): ProcessReport["load"] {
    const loads = this.#components.flatMap((component) => component.load?.() ?? []);
    const finished = loads.reduce((sum, load) => sum + load.finished, 0);
    const seconds = (performance.now() - this.#measured.at) / SECOND;
    // A presence probe can come just after a heartbeat, and a rate over so short a time would be noise.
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
