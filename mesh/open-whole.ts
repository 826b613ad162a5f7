// LMDB maps its file, so a page that is missing from the end is a SIGBUS when it is first read, and not an error.
import { execFile } from "node:child_process";
import { existsSync, statSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { open, type RootDatabase, type RootDatabaseOptions } from "lmdb";
import { messageOf } from "../proto/failure.ts";

/** Touches the pages in use: those of each value, and by a write that it takes back, the list of free ones. */
const READ_THROUGH = `
  const { open, ABORT } = require(process.argv[1]);
  const root = open(JSON.parse(process.argv[2]));
  for (const name of [...root.getKeys()].filter((key) => key !== "format"))
    root.openDB({ name, encoding: "binary", keyEncoding: "binary" }).getRange().forEach(() => {});
  root.transactionSync(() => (root.putSync("format", Buffer.alloc(1 << 20).toString("hex")), ABORT));`;

/** The logs are opened afresh now and then, and reading them through takes seconds. */
const foundWhole = new Set<string>();

/** Opens an environment, unless its file was cut short. */
export async function openWhole(folder: string, settings: RootDatabaseOptions): Promise<RootDatabase> {
  const file = join(folder, "data.mdb");
  const options = { ...settings, path: folder };
  // LMDB would begin a new store in an empty file. The ballast comes after the first write, so this one was not new.
  if (existsSync(join(folder, "ballast")) && existsSync(file) && statSync(file).size === 0) throw cutShort(file);
  let root: RootDatabase;
  try {
    root = open(options);
  } catch (error) {
    throw messageOf(error).startsWith("MDB_INVALID") ? cutShort(file) : error;
  }

  const { lastPageNumber, pageSize } = root.getStats() as { lastPageNumber: number; pageSize: number };
  const { size } = statSync(file);
  if (size >= (lastPageNumber + 1) * pageSize || foundWhole.has(file)) return root;
  // A sound file also ends early when its last pages were freed before they were written. Only reading it can tell.
  if (size % pageSize !== 0 || (await killsItsReader(options))) {
    await root.close();
    throw cutShort(file);
  }
  foundWhole.add(file);
  return root;
}

function killsItsReader(options: RootDatabaseOptions): Promise<boolean> {
  const args = ["--eval", READ_THROUGH, createRequire(import.meta.url).resolve("lmdb"), JSON.stringify(options)];
  return new Promise((resolve) => execFile(process.execPath, args, (error) => resolve(error?.signal === "SIGBUS")));
}

function cutShort(file: string): Error {
  return new Error(
    `${file} is cut short or damaged, as by a copy that did not finish; put a whole copy in its place. ` +
      "With none, remove its folder if that is a replica, outbox or log-index, " +
      "or else run pcx restore with a backup and a new data folder",
  );
}
