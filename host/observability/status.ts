import { FORMAT_VERSION } from "../../mesh/format.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import type { Fleet } from "../../mesh/presence.ts";
import type { Status } from "../../proto/api/admin.ts";
import type { Exports } from "./export/exports.ts";

export async function fleetStatus(mesh: Mesh, fleet: Fleet, exports: Exports): Promise<Status> {
  const [sequence, { format }] = await Promise.all([mesh.config.head(), mesh.label()]);
  const [feeds] = await Promise.all([exports.status(), fleet.probe()]);
  const leftBehind = fleet.unableToRead(format);
  const warning = `it cannot read the store's format ${format}, so it follows no change; replace it with the newer pcx`;
  const processes = fleet.all().map(({ name, report, heardAt }) => ({
    name,
    ...report,
    warnings: leftBehind.includes(name) ? [warning, ...report.warnings] : report.warnings,
    silentMs: Date.now() - heardAt,
    lag: report.replica && Math.max(0, sequence - report.replica.sequence),
  }));
  processes.sort((a, b) => a.name.localeCompare(b.name));
  const upgrade =
    format < FORMAT_VERSION
      ? { from: format, to: FORMAT_VERSION, waitingFor: fleet.unableToRead(FORMAT_VERSION) }
      : undefined;
  return { sequence, processes, upgrade, exports: feeds.length > 0 ? feeds : undefined };
}

/** As one workspace may see it. A warning is free text, which may speak of any. */
export function statusWithin({ sequence, processes, upgrade, exports }: Status, workspace: string): Status {
  return {
    sequence,
    upgrade,
    exports: exports?.filter((feed) => feed.workspace === workspace),
    processes: processes.map(({ warnings, node, ...process }) => ({
      ...process,
      warnings: warnings.length > 0 ? ["it has warnings, which an operator can read"] : [],
      node: node && { ...node, modules: node.modules.filter((module) => module.workspace === workspace) },
    })),
  };
}
