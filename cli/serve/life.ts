import { destination, type Logger, pino } from "pino";
import { messageOf } from "../../proto/failure.ts";
import type { Settings } from "../../proto/settings.ts";
import { onFileChange } from "../../proto/text-file.ts";
import { MiB } from "../../proto/units.ts";

/** An editor may save in several writes. */
const SETTLE_MS = 100;
const MAX_WATCHED_FILES = 1000;
const MAX_UNWRITTEN_LOG_BYTES = 4 * MiB;
const NEED_RESTART = ["listen", "admin", "metrics", "dns", "nats", "denyFile"] as const;

async function createLog(level: string): Promise<Logger> {
  if (process.stderr.isTTY) {
    const { default: pretty } = await import("pino-pretty");
    return pino(
      { level },
      pretty({ destination: 2, ignore: "pid,hostname", translateTime: "SYS:HH:MM:ss", sync: true }),
    );
  }
  // A full disk or a closed pipe must not take the process with it.
  const stream = destination({ dest: 2, sync: true, maxLength: MAX_UNWRITTEN_LOG_BYTES }).on("error", () => {});
  return pino(
    { level, timestamp: pino.stdTimeFunctions.isoTime, formatters: { level: (label) => ({ level: label }) } },
    stream,
  );
}

/** One long-running process: its log, its current settings, and all that must be stopped when it ends. */
export class Life {
  readonly log: Logger;
  settings: Settings;
  /** Why the file as it stands is not in force. */
  reloadFailure: string | undefined;
  readonly #stops: (() => unknown)[] = [];
  readonly #followers: ((settings: Settings) => unknown)[] = [];

  /** Runs `start`, and stops what it started, last first, on SIGTERM or SIGINT or if it fails. */
  static async run(settings: Settings, start: (life: Life) => Promise<void>): Promise<void> {
    const life = new Life(await createLog(settings.log.level), settings);
    const starting = start(life);
    let stopping = false;
    const stop = async (signal: string): Promise<void> => {
      if (stopping) return;
      stopping = true;
      life.log.info(`${signal}: finishing open requests, then stopping`);
      await starting.catch(() => {});
      await life.#end();
      process.exit(0);
    };
    process.on("SIGTERM", stop).once("SIGINT", stop);
    try {
      await starting;
    } catch (error) {
      await life.#end();
      throw error;
    }
  }

  private constructor(log: Logger, settings: Settings) {
    this.log = log;
    this.settings = settings;
  }

  onStop(stop: () => unknown): void {
    this.#stops.push(stop);
  }

  onSettings(follower: (settings: Settings) => unknown): void {
    this.#followers.push(follower);
  }

  async adopt(settings: Settings): Promise<void> {
    const differs = (read: (some: Settings) => unknown): boolean =>
      JSON.stringify(read(settings)) !== JSON.stringify(read(this.settings));
    for (const key of NEED_RESTART)
      if (differs((some) => some[key])) this.log.warn(`the new ${key} takes effect at the next start`);
    if (differs(({ tls }) => Object.keys(tls).sort()))
      this.log.warn("turning tls on or off takes effect at the next start");
    this.settings = settings;
    this.log.level = settings.log.level;
    for (const follower of this.#followers) await follower(settings);
  }

  /** Calls `reload` on SIGHUP, and when a file changes. It adds to `files` those that it finds it depends on. */
  reloadOnChange(files: Set<string>, reload: () => Promise<void>): void {
    const watching = new Map<string, () => void>();
    let settling: NodeJS.Timeout | undefined;
    const watch = (): void => {
      const certificates = Object.values(this.settings.tls).flatMap((pair) => (pair ? [pair.cert, pair.key] : []));
      for (const file of [...certificates, ...files].slice(0, MAX_WATCHED_FILES)) {
        if (!watching.has(file)) watching.set(file, onFileChange(file, reloadSoon));
      }
    };
    const attempt = async (): Promise<void> => {
      try {
        await reload();
        this.reloadFailure = undefined;
      } catch (error) {
        this.reloadFailure = `the changed file is not in force: ${messageOf(error)}`;
        this.log.error(this.reloadFailure);
      }
      watch();
    };
    const reloadSoon = (): void => {
      clearTimeout(settling);
      settling = setTimeout(attempt, SETTLE_MS);
    };
    watch();
    process.on("SIGHUP", reloadSoon);
    this.onStop(() => {
      clearTimeout(settling);
      for (const stop of watching.values()) stop();
    });
  }

  async #end(): Promise<void> {
    for (const stop of this.#stops.splice(0).reverse()) {
      try {
        await stop();
      } catch (error) {
        this.log.error({ err: error }, "a part of pcx did not stop cleanly");
      }
    }
  }
}
