import { existsSync, mkdirSync, rmSync, statfsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Database, Key, RootDatabase } from "lmdb";
import { messageOf, PcxError } from "../proto/failure.ts";
import { MiB } from "../proto/units.ts";
import { checkFormat, FORMAT_VERSION } from "./format.ts";
import { openWhole } from "./open-whole.ts";

/** On a full disk LMDB cannot even delete. Removing a file of this size gives it the room. */
const BALLAST_BYTES = 4 * MiB;

let openWrites = 0;

// A process that exits in the middle of a write would hang for ever, with its port and the store's lock: Node waits for
// LMDB's writing thread, which waits for JavaScript. Being killed loses nothing that anyone was told is stored.
process.on("uncaughtExceptionMonitor", (error) => openWrites > 0 && console.error(error));
process.on("exit", () => openWrites > 0 && process.kill(process.pid, "SIGKILL"));

/** One LMDB environment, with its format checked and its failures put into words. */
export interface Environment {
  json<Value, K extends Key = string>(name: string): Database<Value, K>;
  /** With `keys: "binary"`, keys are Buffers in byte order. */
  bytes<K extends Key = string>(name: string, keys?: "binary"): Database<Buffer, K>;
  /** Sees all that any process has written. */
  read<T>(look: () => T): T;
  /** All or nothing, and on disk when it resolves. */
  write<T>(change: () => T): Promise<T>;
  /** Call inside `read` or `write`. */
  format(): number;
  /** Call inside `write`. It never lowers the format. */
  raiseFormat(to: number): void;
  /** Gives up the ballast, for a write that frees space or matters more than others. */
  dropBallast(): void;
  /** Puts the ballast back once there is room to spare, and says whether it is in place. */
  restoreBallast(): boolean;
  close(): Promise<void>;
}

export async function openEnvironment(folder: string): Promise<Environment> {
  const root = await openRoot(folder);
  const ballast = join(folder, "ballast");
  let closed = false;

  function checkOpen(): void {
    if (closed) throw new PcxError("unavailable", `the store in ${folder} is closed`);
  }

  function restoreBallast(): boolean {
    if (existsSync(ballast)) return true;
    try {
      if (freeBytes(folder) < 2 * BALLAST_BYTES) return false;
      writeFileSync(ballast, Buffer.alloc(BALLAST_BYTES));
      return true;
    } catch {
      rmSync(ballast, { force: true });
      return false;
    }
  }

  restoreBallast();
  return {
    json: (name) => root.openDB({ name, encoding: "json" }),
    bytes: (name, keys) => root.openDB({ name, encoding: "binary", keyEncoding: keys ?? "ordered-binary" }),
    read(look) {
      checkOpen();
      root.resetReadTxn();
      return look();
    },
    async write(change) {
      checkOpen();
      openWrites++;
      try {
        // Unlike `transaction`, this rolls back when the change throws.
        return await root.childTransaction(change);
      } catch (error) {
        if (error instanceof PcxError) throw error;
        // The cause comes as a second promise, which would end the process if left alone.
        (error as { commitError?: Promise<never> }).commitError?.catch(() => {});
        throw cannotWrite(folder, error);
      } finally {
        openWrites--;
      }
    },
    format: () => root.get("format"),
    raiseFormat(to) {
      if (root.get("format") < to) root.putSync("format", to);
    },
    dropBallast: () => rmSync(ballast, { force: true }),
    restoreBallast,
    async close() {
      if (closed) return;
      closed = true;
      await root.close();
    },
  };
}

async function openRoot(folder: string): Promise<RootDatabase> {
  let root: RootDatabase;
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    // Making an environment on a full disk is a SIGBUS, not an error.
    if (!existsSync(join(folder, "data.mdb")) && freeBytes(folder) < MiB) throw new Error("the disk is full");
    root = await openWhole(folder, {
      noSubdir: false,
      encoding: "json",
      maxDbs: 32,
      maxReaders: 1024,
      // A commit then resolves only once it is on disk, and no reader sees it sooner.
      overlappingSync: false,
      // With batching, a failed commit also rejects a promise that nobody holds.
      eventTurnBatching: false,
    });
    if (root.get("format") === undefined) root.putSync("format", FORMAT_VERSION);
  } catch (error) {
    throw new PcxError("unavailable", `cannot open the store in ${folder}: ${messageOf(error)}`, { cause: error });
  }
  try {
    checkFormat(root.get("format"), folder);
    return root;
  } catch (error) {
    await root.close();
    throw error;
  }
}

function freeBytes(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}

function cannotWrite(folder: string, cause: unknown): PcxError {
  return new PcxError("unavailable", `cannot write to ${folder}; if its disk is full, free some space`, { cause });
}
