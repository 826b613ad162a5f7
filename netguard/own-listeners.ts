import { networkInterfaces } from "node:os";
import { type Address, parseAddresses } from "./address.ts";
import { kindOf, wrappedIn } from "./classify.ts";
import { GuardError } from "./error.ts";
import type { HostResolver } from "./resolver.ts";

export interface Endpoint {
  readonly host: string;
  readonly port: number;
}

export interface OwnListeners {
  replace(owner: string, endpoints: readonly Endpoint[]): void;
  /** The first of the addresses at which `target.port` leads to one of the listeners. */
  find(target: Endpoint, addresses: readonly Address[]): Promise<Address | undefined>;
}

interface Listener extends Endpoint {
  lastKnown?: readonly Address[];
}

export function createOwnListeners(resolver: HostResolver): OwnListeners {
  const byOwner = new Map<string, Listener[]>();

  async function locate(listener: Listener, target: Endpoint): Promise<readonly Address[]> {
    try {
      listener.lastKnown = await resolver.resolve(listener.host);
    } catch (cause) {
      if (!listener.lastKnown) {
        const message =
          `${target.host} cannot be told apart from pcx's own ${listener.host}:${listener.port}, ` +
          "because that name does not resolve; correct the name or its DNS record";
        throw new GuardError("dns_failed", message, { host: target.host, cause });
      }
    }
    return listener.lastKnown;
  }

  return {
    replace(owner, endpoints) {
      const listeners = endpoints.map(({ host, port }) => ({ host, port }));
      byOwner.set(owner, listeners);
    },
    async find(target, addresses) {
      const onPort = [...byOwner.values()].flat().filter(({ port }) => port === target.port);
      const bound = (await Promise.all(onPort.map((listener) => locate(listener, target)))).flat();
      return addresses.find((address) => bound.some((listening) => leadsTo(address, listening)));
    },
  };
}

function leadsTo(address: Address, listening: Address): boolean {
  // A listener on 0.0.0.0 or :: has every address of this machine, and a dial to either stays on it.
  if (kindOf(listening) === "unspecified") return isThisMachine(address);
  if (kindOf(address) === "unspecified") return isThisMachine(listening);
  return isSame(address, listening);
}

function isThisMachine(address: Address): boolean {
  if (["loopback", "unspecified"].includes(kindOf(address))) return true;
  // Read afresh each time, since addresses come and go.
  const assigned = Object.values(networkInterfaces()).flatMap((entries = []) => entries.map((entry) => entry.address));
  return parseAddresses(assigned).some((own) => isSame(address, own));
}

function isSame(address: Address, other: Address): boolean {
  return [address, ...wrappedIn(address)].some(({ text }) => text === other.text);
}
