import { ACCESS } from "../sizes/access.ts";
import { PROTOCOLS } from "../sizes/protocols.ts";
import { PROXIES } from "../sizes/proxies.ts";
import type { Suite } from "../suite.ts";
import { compareSizes } from "./sizes.ts";

/** As `sizes`, for HTTP/2, gRPC, signatures, identities, held requests, interception and load balancers. */
export const protocolSizes: Suite = (setting) => compareSizes(setting, [...PROTOCOLS, ...ACCESS, ...PROXIES]);
