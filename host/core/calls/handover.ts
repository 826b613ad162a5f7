import type { Requests } from "../../../mesh/mesh.ts";
import { waitAtMost } from "../../../mesh/pacing.ts";
import type { Fleet } from "../../../mesh/presence.ts";
import { describeOnNode, type Send } from "../../../module-rpc/client.ts";
import type { VersionDocument } from "../../../proto/api/custom-modules.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { SECOND } from "../../../proto/units.ts";
import { entryOfVersion } from "../catalog/custom-entry.ts";

/** Less than a node keeps a process that has had no call yet. */
const START_TIMEOUT_MS = 20 * SECOND;

/**
 * Starts a version wherever its module is running, just before it takes over, so that no call waits for it to start.
 * If that fails, the first call tries again and says why.
 */
export function startAhead(
  requests: Requests,
  fleet: Fleet,
  documents: Documents,
  version: VersionDocument,
): Promise<void> {
  const { spec } = entryOfVersion(documents, version);
  const starts = fleet
    .live()
    .filter(({ report }) =>
      report.node?.modules.some(({ workspace, name }) => workspace === spec.workspace && name === spec.name),
    )
    .map(({ name }) => {
      const send: Send = (body, options) => requests.send({ tier: "node", name }, body, options);
      return describeOnNode(send, spec);
    });
  return waitAtMost(START_TIMEOUT_MS, Promise.allSettled(starts));
}
