import { type DestinationStream, destination, type Logger, type LoggerOptions, pino } from "pino";
import { MiB } from "../proto/units.ts";

export const MAX_UNWRITTEN_LOG_BYTES = 4 * MiB;
const MAX_HELD_LINES = 1000;
const RETRY_MS = 100;

/** A process's log. Lines are held back while it starts, so that a failure to start is told once, by the command. */
export interface ProcessLog {
  readonly log: Logger;
  /** Writes a line at once, past those that are held. */
  tell(message: string): void;
  /** Writes what was held, and holds no more. */
  release(): void;
}

export async function openLog(level: string): Promise<ProcessLog> {
  const held: (() => void)[] = [];
  let holding = true;
  const log = await createLogger({
    level,
    hooks: {
      logMethod(parts, write) {
        if (holding && held.length < MAX_HELD_LINES) held.push(() => write.apply(this, parts));
        else write.apply(this, parts);
      },
    },
  });
  return {
    log,
    tell(message): void {
      const before = holding;
      holding = false;
      log.info(message);
      holding = before;
    },
    release(): void {
      holding = false;
      for (const write of held.splice(0)) write();
    },
  };
}

async function createLogger(options: LoggerOptions): Promise<Logger> {
  if (process.stderr.isTTY) {
    const { default: pretty } = await import("pino-pretty");
    return pino(options, pretty({ destination: 2, ignore: "pid,hostname", translateTime: "SYS:HH:MM:ss", sync: true }));
  }
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino({ ...options, timestamp: pino.stdTimeFunctions.isoTime, formatters }, standardError());
}

/** A full disk, or a pipe that is closed or unread, must neither end the process nor hold it up. */
function standardError(): DestinationStream {
  const stream = destination({ dest: 2, sync: true, maxLength: MAX_UNWRITTEN_LOG_BYTES, retryEAGAIN: () => false });
  let retry: NodeJS.Timeout | undefined;
  // The stream tries again only when it accepts a write, and once it is full it accepts only an empty one.
  return stream.on("error", () => {
    clearTimeout(retry);
    retry = setTimeout(() => stream.write(""), RETRY_MS).unref();
  });
}
