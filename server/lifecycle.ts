import { statSync } from "node:fs";
import type { Logger } from "pino";
import { onFileChange } from "../files/text-file.ts";
import { coalesce } from "../mesh/pacing.ts";
import { whenDescriptorsAreFree } from "../platform/descriptors.ts";
import type { Settings } from "../proto/config/settings.ts";
import { messageOf } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import { openLog, type ProcessLog } from "./log.ts";

/** An editor may save in several writes. */
const SETTLE_MS = 100;
export const MAX_WATCHED_FILES = 1000;
const SILENT_WAIT_MS = 2 * SECOND;
const NEED_RESTART = [
  "listen",
  "admin",
  "metrics",
  "trustedProxies",
  "proxyProtocol",
  "denyRanges",
  "dns",
  "parentProxy",
  "nats",
  "denyFile",
] as const;

/** One long-running process: its log, its current settings, and all that must be stopped when it ends. */
export class Lifecycle {
  readonly log: Logger;
  settings: Settings;
  /** Why the file as it stands is not in force. */
  reloadFailure: string | undefined;
  readonly #processLog: ProcessLog;
  readonly #stops: (() => unknown)[] = [];
  readonly #followers: ((settings: Settings) => unknown)[] = [];

  /** Runs `start`, and stops what it started, last first, on SIGTERM or SIGINT or if it fails. */
  static async run(settings: Settings, start: (lifecycle: Lifecycle) => Promise<void>): Promise<void> {
    const lifecycle = await Lifecycle.open(settings);
    const starting = start(lifecycle);
    let stopping = false;
    const stop = async (signal: string): Promise<void> => {
      if (stopping) return;
      stopping = true;
      lifecycle.log.info(`${signal}: finishing open requests, then stopping`);
      await starting.catch(() => {});
      await lifecycle.end();
      process.exit(0);
    };
    process.on("SIGTERM", stop).once("SIGINT", stop);
    try {
      await starting;
      lifecycle.releaseLog();
    } catch (error) {
      await lifecycle.end();
      throw error;
    }
  }

  /** For a process that another one starts and stops. */
  static async open(settings: Settings): Promise<Lifecycle> {
    return new Lifecycle(await openLog(settings.log.level), settings);
  }

  private constructor(processLog: ProcessLog, settings: Settings) {
    this.#processLog = processLog;
    this.log = processLog.log;
    this.settings = settings;
  }

  /** Call when the start has succeeded. */
  releaseLog(): void {
    this.#processLog.release();
  }

  onStop(stop: () => unknown): void {
    this.#stops.push(stop);
  }

  onSettings(follower: (settings: Settings) => unknown): void {
    this.#followers.push(follower);
  }

  /** Logs what the start is waiting for, if the step is slow. */
  waitFor<T>(what: string, step: Promise<T>): Promise<T> {
    const timer = setTimeout(() => this.#processLog.tell(`waiting for ${what}`), SILENT_WAIT_MS);
    return step.finally(() => clearTimeout(timer));
  }

  /** What needs a restart stays as it was, so that a worker that is replaced joins the others on their port. */
  async adopt(wanted: Settings): Promise<void> {
    const differs = (read: (some: Settings) => unknown): boolean =>
      JSON.stringify(read(wanted)) !== JSON.stringify(read(this.settings));
    const kept: (keyof Settings)[] = NEED_RESTART.filter((key) => differs((some) => some[key]));
    if (differs(({ tls }) => [Object.keys(tls).sort(), !tls.gateway?.clientCa])) kept.push("tls");
    for (const key of kept) this.log.warn(`the new ${key} takes effect at the next start`);
    const settings = { ...wanted, ...Object.fromEntries(kept.map((key) => [key, this.settings[key]])) };
    this.settings = settings;
    this.log.level = settings.log.level;
    for (const follower of this.#followers) await follower(settings);
  }

  /** Calls `reload` on SIGHUP, and when a file changes. It adds to `files` those that it finds it depends on. */
  reloadOnChange(files: Set<string>, reload: () => Promise<void>): void {
    const watching = new Map<string, () => void>();
    let settling: NodeJS.Timeout | undefined;
    const watch = (): void => {
      const certificates = Object.values(this.settings.tls).flatMap((paths) => Object.values(paths ?? {}));
      for (const file of [...certificates, ...files].slice(0, MAX_WATCHED_FILES)) {
        if (!watching.has(file)) watching.set(file, onFileChange(file, reloadSoon));
      }
    };
    // One at a time, or a slow reload could put an older version in force after a newer one.
    const attempt = coalesce(async () => {
      try {
        await whenDescriptorsAreFree();
        await reload();
        this.reloadFailure = undefined;
      } catch (error) {
        this.reloadFailure = `the changed file is not in force: ${messageOf(error)}`;
        this.log.error(this.reloadFailure);
      }
      watch();
    });
    const reloadSoon = (): void => {
      clearTimeout(settling);
      settling = setTimeout(attempt, SETTLE_MS);
    };
    watch();
    const savedAt = (file: string): number => statSync(file, { throwIfNoEntry: false })?.mtimeMs ?? 0;
    if ([...files].some((file) => savedAt(file) > performance.timeOrigin)) reloadSoon();
    process.on("SIGHUP", reloadSoon);
    this.onStop(() => {
      clearTimeout(settling);
      for (const stop of watching.values()) stop();
    });
  }

  /** Stops all that was started, last first. */
  async end(): Promise<void> {
    for (const stop of this.#stops.splice(0).reverse()) {
      try {
        await stop();
      } catch (error) {
        this.log.error({ err: error }, "a part of pcx did not stop cleanly");
      }
    }
  }
}
