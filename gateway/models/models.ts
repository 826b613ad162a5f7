import { join } from "node:path";
import type { Logger } from "pino";
import type { Registry } from "prom-client";
import type { Keyring } from "../../access/keyring.ts";
import type { Mesh } from "../../mesh/mesh.ts";
import type { Outbox } from "../../mesh/outbox.ts";
import type { Replica } from "../../mesh/replica.ts";
import { Documents } from "../../proto/config/documents.ts";
import type { ModelStages } from "../pipeline/stage.ts";
import type { ActivityMeter } from "../telemetry/activity.ts";
import { ProviderCalls } from "./provider-calls.ts";
import { SpendCopy } from "./spending/spend-copy.ts";
import { UsageRecorder } from "./spending/usage-recorder.ts";
import { IdSealer } from "./state/stamps.ts";
import { serveUnifiedApi } from "./unified/api.ts";
import { Fallbacks } from "./unified/fallbacks.ts";
import type { UnifiedDeps } from "./unified/provider-request.ts";

export interface ModelsDeps extends Omit<UnifiedDeps, "documents" | "ids" | "fallbacks"> {
  readonly keyring: Keyring;
  readonly folder: string;
  readonly mesh: Mesh;
  readonly replica: Replica;
  readonly outbox: Outbox;
  readonly registry: Registry;
  readonly activity: ActivityMeter;
  readonly log: Logger;
  fleetSize(): number;
}

export interface Models extends ModelStages {
  close(): Promise<void>;
}

export async function openModels(deps: ModelsDeps): Promise<Models> {
  const { folder, mesh, replica, outbox, registry, activity, log, fetcher, bodies, fleetSize } = deps;
  const documents = new Documents(replica);
  const spend = await SpendCopy.open({ file: join(folder, "spend.json"), state: mesh.state, log, fleetSize });
  const recorder = new UsageRecorder(outbox, spend, registry, activity);
  const ids = new IdSealer(deps.keyring, documents);
  const calls = new ProviderCalls({ documents, fetcher, spend, bodies, recorder, ids });
  const unified = { ...deps, documents, ids, fallbacks: new Fallbacks(registry) };
  return {
    serveApi: (context) => serveUnifiedApi(context, unified),
    meter: (context) => calls.meter(context),
    close: () => recorder.whenIdle().then(() => spend.close()),
  };
}
