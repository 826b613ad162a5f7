import type { Stop } from "../../mesh/mesh.ts";
import type { Fleet, Heartbeat } from "../../mesh/presence.ts";
import type { Guard } from "../../netguard/guard.ts";
import type { Endpoint } from "../../proto/http.ts";
import { withoutBrackets } from "../../proto/http.ts";
import { endpointOf } from "./destination.ts";

export function listenerAt(url: string): Endpoint {
  const { host, port } = endpointOf(new URL(url));
  return { host: withoutBrackets(host), port };
}

function listenersOf({ report: { urls, addresses } }: Heartbeat): Endpoint[] {
  return urls.map(listenerAt).flatMap((listener) => {
    const onEveryAddress = listener.host === "0.0.0.0" || listener.host === "::";
    return onEveryAddress ? [listener, ...addresses.map((host) => ({ host, port: listener.port }))] : listener;
  });
}

/** Keeps every host's and gateway's listener out of reach, whatever `private` says. */
export function forbidFleet(guard: Guard, fleet: Fleet): Stop {
  const forbid = (): void => guard.forbid("fleet", fleet.all().flatMap(listenersOf));
  forbid();
  return fleet.onChange(forbid);
}
