import type { ConfigLog } from "../../mesh/mesh.ts";
import type { Fleet } from "../../mesh/presence.ts";
import type { Status } from "../../proto/api/admin.ts";
import type { Exports } from "./export/exports.ts";

export async function fleetStatus(config: ConfigLog, fleet: Fleet, exports: Exports): Promise<Status> {
  const sequence = await config.head();
  const [feeds] = await Promise.all([exports.status(), fleet.probe()]);
  const processes = fleet.all().map(({ name, report, heardAt }) => ({
    name,
    ...report,
    silentMs: Date.now() - heardAt,
    lag: report.replica && Math.max(0, sequence - report.replica.sequence),
  }));
  processes.sort((a, b) => a.name.localeCompare(b.name));
  return { sequence, processes, exports: feeds.length > 0 ? feeds : undefined };
}

/** As one workspace may see it. A warning is free text, which may speak of any. */
export function statusWithin({ sequence, processes, exports }: Status, workspace: string): Status {
  return {
    sequence,
    exports: exports?.filter((feed) => feed.workspace === workspace),
    processes: processes.map(({ warnings, node, ...process }) => ({
      ...process,
      warnings: warnings.length > 0 ? ["it has warnings, which an operator can read"] : [],
      node: node && { ...node, modules: node.modules.filter((module) => module.workspace === workspace) },
    })),
  };
}
