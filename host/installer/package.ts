/** A custom module's folder, from whatever was sent to the one package that is stored. */
import { isGenerated } from "../../bindings/generate/mark.ts";
import { type PackageFiles, packFiles, readPackage } from "../../files/module-package.ts";
import { textOf } from "../../files/text-file.ts";
import type { Submission } from "../../proto/api/custom-modules.ts";
import { PcxError } from "../../proto/failure.ts";
import { CUSTOM_ENTRY_FILES, RUNTIMES, type RuntimeName } from "../../proto/module/runtimes.ts";
import { isMachineCode } from "./dependencies/archives.ts";
import { DENO_LOCK } from "./dependencies/deno-lock.ts";
import { quoted, textOfLock } from "./dependencies/lock-file.ts";
import { HOW_TO_COMPILE, REQUIREMENTS_LOCK, statementsOf } from "./dependencies/requirements-lock.ts";

const LOCK_FILES = { deno: DENO_LOCK, python: REQUIREMENTS_LOCK } as const;
export const MAX_PATH_CHARACTERS = 1000;
const SOURCE = /\.(ts|py|proto)$|^deno\.json$/;
const GENERATED = /_pb2(_grpc)?\.pyi?$/;

export interface CustomPackage {
  readonly packed: Uint8Array;
  readonly runtime: RuntimeName;
  readonly lockFile: Uint8Array | undefined;
}

/** Packs it afresh, so that the same files give the same package however they came, and all that runs can be read. */
export async function openSubmission(
  submission: Submission,
  packOnNode: () => Promise<Uint8Array>,
): Promise<CustomPackage> {
  const sent = await filesOf(submission, packOnNode);
  for (const path of sent.keys()) {
    if (path.length > MAX_PATH_CHARACTERS || /[\p{Cc}\\]/u.test(path))
      throw refusal(
        `holds the path ${quoted(path)}; a path is up to ${MAX_PATH_CHARACTERS} plain characters, with / between its parts`,
      );
  }
  // What `pcx module types` wrote for an editor is generated again on each node.
  const written = [...sent].filter(([path, content]) => !isGenerated(path, content));
  const found = written.map(([path, content]) => ({ path, size: content.length, read: () => content }));
  const packed = await packFiles(found, "the module");
  const files = await readPackage(packed);
  const runtime = runtimeOf(files);
  for (const path of files.keys()) checkFile(path, files);
  return { packed, runtime, lockFile: lockFileOf(files, runtime) };
}

async function filesOf(submission: Submission, packOnNode: () => Promise<Uint8Array>): Promise<PackageFiles> {
  const { package: packed, dir, files = {}, binaryFiles = {} } = submission;
  const loose = [
    ...Object.entries(files).map(([path, text]) => [path, Buffer.from(text)] as const),
    ...Object.entries(binaryFiles),
  ];
  if ([packed?.length, dir, loose.length].filter(Boolean).length !== 1)
    throw new PcxError("invalid", "give the module in one way: as dir and path, as files, or as package");
  return loose.length > 0 ? new Map(loose) : readPackage(packed?.length ? packed : await packOnNode());
}

function runtimeOf(files: PackageFiles): RuntimeName {
  const [runtime, second] = RUNTIMES.filter((each) => files.has(CUSTOM_ENTRY_FILES[each]));
  if (!runtime) throw refusal("has no module.ts or module.py; rename module.js to module.ts");
  if (second) throw refusal("has both module.ts and module.py; keep one");
  return runtime;
}

function checkFile(path: string, files: PackageFiles): void {
  if (GENERATED.test(path))
    throw refusal(`holds ${path}, and pcx generates message code from proto/ itself; delete it`);
  if (isMachineCode(path) || path.endsWith(".pyc"))
    throw refusal(`holds ${path}, which is compiled, so nobody could review it; send the source, or lock a package`);
  if (SOURCE.test(path)) textOf(`the module's ${path}`, files.get(path) as Uint8Array);
  const parts = path.split("/");
  const clash = parts.map((_, depth) => parts.slice(0, depth).join("/")).find((above) => files.has(above));
  if (clash) throw refusal(`holds ${clash} both as a file and as a folder; keep one`);
}

function lockFileOf(files: PackageFiles, runtime: RuntimeName): Uint8Array | undefined {
  const name = LOCK_FILES[runtime];
  if (files.has(name)) return files.get(name);
  const miscased = [...files.keys()].find((path) => path.toLowerCase() === name);
  if (miscased) throw refusal(`holds ${miscased}; name it ${name}`);
  for (const wish of runtime === "python" ? ["requirements.in", "requirements.txt"] : []) {
    const [first] = statementsOf(textOfLock(wish, files.get(wish) ?? new Uint8Array()));
    if (first)
      throw refusal(
        `names packages in ${wish}, and has no ${name}; make it with ${HOW_TO_COMPILE.replace("requirements.in", wish)}`,
      );
  }
  return undefined;
}

function refusal(why: string): PcxError {
  return new PcxError("invalid", `the module ${why}`);
}
