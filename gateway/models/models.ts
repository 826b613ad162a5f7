import { join } from "node:path";
import { Documents } from "../../proto/documents.ts";
import type { GatewayParts } from "../gateway.ts";
import type { Exchanges } from "../pipeline/open-requests.ts";
import type { Outbound } from "../pipeline/pipeline.ts";
import type { Policy } from "../policy/policy.ts";
import type { ActivityMeter } from "../telemetry/activity.ts";
import { ProviderCalls } from "./provider-calls.ts";
import { SpendCopy } from "./spending/spend-copy.ts";
import { UsageBook } from "./spending/usage-book.ts";
import { UnifiedApi } from "./unified/api.ts";
import { WholeBodies } from "./whole-bodies.ts";

export interface ModelsParts extends GatewayParts {
  readonly activity: ActivityMeter;
  readonly policy: Policy;
  readonly outbound: Outbound;
  readonly exchanges: Exchanges;
  fleetSize(): number;
}

export interface Models {
  readonly calls: ProviderCalls;
  readonly unified: UnifiedApi;
  close(): Promise<void>;
}

export async function openModels(parts: ModelsParts): Promise<Models> {
  const { folder, mesh, replica, outbox, registry, log, policy, outbound, exchanges, fleetSize } = parts;
  const documents = new Documents(replica);
  const bodies = new WholeBodies();
  const spend = await SpendCopy.open({ file: join(folder, "spend.json"), state: mesh.state, log, fleetSize });
  const book = new UsageBook(outbox, spend, registry, parts.activity);
  const calls = new ProviderCalls({ documents, outbound, exchanges, spend, bodies, book });
  return {
    calls,
    unified: new UnifiedApi({ documents, policy, outbound, exchanges, bodies, calls }),
    close: () => book.whenIdle().then(() => spend.close()),
  };
}
