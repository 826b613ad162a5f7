/** A module's one way out: its node's relay, which shows a gateway the relay token that a host issued. */
import { z } from "zod";
import { formatEndpoint } from "../http.ts";
import type { ModuleShape } from "./config.ts";

/** In the module's own network namespace. Not 127.0.0.1, so that `NO_PROXY` can name it and nothing else. */
export const RELAY = { host: "127.0.0.74", port: 7400 } as const;
export const RELAY_URL = `http://${formatEndpoint(RELAY)}`;

/** Begins a `Proxy-Authorization` that holds a relay token. */
export const RELAY_TOKEN_SCHEME = "Pass ";

/** A node's request for a relay token, sent as a callback on one of the module's open calls. */
export const RELAY_TOKEN_REQUEST = '{"op":"pass"}';

export const GatewayAddress = z.object({
  url: z.string().max(2000),
  fingerprint: z.string().max(200).optional().describe("The SHA-256 of its certificate, if it has one."),
});
export type GatewayAddress = z.infer<typeof GatewayAddress>;

export interface RelayTokenResponse {
  readonly pass: string;
  readonly validForMs: number;
  /** Those that this node should be able to reach, in the order to try them. */
  readonly gateways: readonly GatewayAddress[];
  /** For a module that has connections: the certificates to trust in intercepted tunnels. */
  readonly ca?: string | undefined;
}

/** An MCP server cannot call `http`, so its connections need no network grant beside them. */
export function hasRelay({ grants, connections, command }: ModuleShape): boolean {
  const mayDial = grants?.network !== undefined || command !== undefined;
  return mayDial && Boolean(grants?.network?.length || connections?.length);
}

/** The `caller` of its requests in the log. No caller's name holds a colon. */
export function callerNameOf(module: string): string {
  return `module:${module}`;
}
