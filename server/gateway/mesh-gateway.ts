import { hasCode } from "../../proto/failure.ts";
import type { Endpoint } from "../../proto/http.ts";
import { SECOND } from "../../proto/units.ts";
import { GATEWAY_MODULES } from "../built-ins.ts";
import { followConfiguration, unlockConfiguration } from "../configuration.ts";
import { Instance } from "../instance.ts";
import type { Lifecycle } from "../lifecycle.ts";
import { openNats } from "../nats.ts";
import type { InstanceId } from "../options.ts";
import { shipOrphanedOutboxes } from "../orphaned-outboxes.ts";
import { openToCallers, startGateway } from "./gateway-tier.ts";
import type { WorkerPlan } from "./worker-messages.ts";

const WAIT_FOR_NATS_MS = 3 * SECOND;
/** For the cluster and for monitoring. A server tells its clients of neither. */
const USUAL_NATS_PORTS = [6222, 8222];

/** One gateway process on NATS. Resolves with its URL once it is ready. */
export async function startMeshGateway(
  lifecycle: Lifecycle,
  instanceId: InstanceId,
  { keyFile, workerCount, orphanedOutboxes = [] }: WorkerPlan,
  otherUrls: readonly string[],
): Promise<string> {
  const mesh = await openNats(lifecycle.settings.nats, "gateway", instanceId.name, lifecycle.log);
  const instance = await Instance.join(lifecycle, instanceId, mesh);
  const replica = await followConfiguration(instance);
  const hasCopy = replica.currentAt > 0;
  try {
    await lifecycle.waitFor("NATS", mesh.reached(hasCopy ? WAIT_FOR_NATS_MS : undefined));
    await replica.catchUp();
  } catch (error) {
    // With NATS down, the copy on disk serves. The replica has said so in the log.
    if (!hasCopy || !hasCode(error, "unavailable")) throw error;
  }
  await shipOrphanedOutboxes(instance, orphanedOutboxes);

  const gateway = startGateway(instance, unlockConfiguration(instance, replica, keyFile), workerCount);
  const listenersOf = ({ host, port }: Endpoint): Endpoint[] =>
    [port, ...USUAL_NATS_PORTS].map((each) => ({ host, port: each }));
  const forbidNats = (): void => gateway.guard.forbid("nats", mesh.addresses().flatMap(listenersOf));
  forbidNats();
  lifecycle.onStop(mesh.onAddresses(forbidNats));
  gateway.forbidUrls(otherUrls);
  await gateway.serveHosts(GATEWAY_MODULES);
  const url = await openToCallers(instance, gateway);
  // So that the other gateways keep out of them too.
  for (const other of otherUrls) instance.add({ url: other });
  instance.ready();
  return url;
}
