import type { ConfigLog } from "../mesh/mesh.ts";
import type { Fleet } from "../mesh/presence.ts";
import type { Status } from "../proto/api.ts";

export async function fleetStatus(config: ConfigLog, fleet: Fleet): Promise<Status> {
  const sequence = await config.head();
  await fleet.rollCall();
  const processes = fleet.all().map(({ name, report, heardAt }) => ({
    name,
    ...report,
    silentMs: Date.now() - heardAt,
    lag: report.replica && Math.max(0, sequence - report.replica.sequence),
  }));
  return { sequence, processes: processes.sort((a, b) => a.name.localeCompare(b.name)) };
}
