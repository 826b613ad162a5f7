import { messageOf } from "../../proto/failure.ts";
import type { CodeStore } from "../code/store.ts";
import type { Sandbox, SandboxFolders } from "./sandbox.ts";
import { tryWalls, type Wall } from "./self-test.ts";

/** Plain JSON, for `pcx doctor` and `pcx status`. */
export interface SandboxReport {
  /** Every wall held. Otherwise only built-ins with no file, process or network grant run. */
  readonly holds: boolean;
  /** What is missing. */
  readonly problem?: string;
  readonly mechanism: string;
  readonly boundedBy: Sandbox["boundedBy"];
  /** Empty if none could be tried. */
  readonly walls: readonly Wall[];
}

export interface TestedSandbox {
  /** Only if it holds. */
  readonly sandbox?: Sandbox;
  readonly report: SandboxReport;
}

/** This system's sandbox, once it has passed its self-test. `folder` is private to the node agent. */
export async function openSandbox(
  folder: string,
  code: CodeStore,
  protectedPaths: readonly string[],
): Promise<TestedSandbox> {
  try {
    const sandbox = await createSandbox({ privateFolder: folder, scratchFolder: code.folder });
    const walls = await tryWalls(sandbox, code, protectedPaths);
    const problem = walls.flatMap((wall) => wall.problem ?? []).join("; ") || undefined;
    const report = { holds: !problem, problem, mechanism: sandbox.mechanism, boundedBy: sandbox.boundedBy, walls };
    return report.holds ? { sandbox, report } : { report };
  } catch (error) {
    return { report: { holds: false, problem: messageOf(error), mechanism: "none", boundedBy: "nothing", walls: [] } };
  }
}

async function createSandbox(folders: SandboxFolders): Promise<Sandbox> {
  const { platform } = process;
  if (platform === "linux") return (await import("./linux/sandbox.ts")).createLinuxSandbox(folders);
  const { createBsdSandbox } = await import("./bsd/sandbox.ts");
  if (platform === "darwin") return createBsdSandbox((await import("./bsd/seatbelt.ts")).seatbelt, folders);
  if (platform === "freebsd") return createBsdSandbox(await (await import("./bsd/jails.ts")).openJails(), folders);
  throw new Error(`pcx has no sandbox for ${platform}; run nodes on Linux`);
}
