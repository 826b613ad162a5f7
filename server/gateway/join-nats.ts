import type { Gateway } from "../../gateway/gateway.ts";
import { hasCode } from "../../proto/failure.ts";
import type { Endpoint } from "../../proto/http.ts";
import { SECOND } from "../../proto/units.ts";
import { followConfiguration } from "../configuration.ts";
import { Instance } from "../instance.ts";
import type { Lifecycle } from "../lifecycle.ts";
import { openNats } from "../nats.ts";
import type { InstanceId } from "../options.ts";
import type { Joined } from "./start.ts";

const WAIT_FOR_NATS_MS = 3 * SECOND;
/** The default cluster and monitoring ports. A NATS server does not tell its clients of either. */
const USUAL_NATS_PORTS = [6222, 8222];

/** Waits for NATS, but only briefly if a copy of the configuration is on disk. */
export async function joinNats(lifecycle: Lifecycle, instanceId: InstanceId): Promise<Joined> {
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

  function protectMesh(gateway: Gateway): void {
    const forbid = (): void => gateway.guard.forbid("nats", mesh.addresses().flatMap(listenersOf));
    forbid();
    lifecycle.onStop(mesh.onAddresses(forbid));
  }
  return { instance, replica, protectMesh };
}

function listenersOf({ host, port }: Endpoint): Endpoint[] {
  return [port, ...USUAL_NATS_PORTS].map((each) => ({ host, port: each }));
}
