import { ACCESS } from "../sizes/access.ts";
import { PROTOCOLS } from "../sizes/protocols.ts";
import type { Suite } from "../suite.ts";
import { compareSizes } from "./sizes.ts";

/** As `sizes`, for HTTP/2, gRPC, signatures, identities and held requests. */
export const protocolSizes: Suite = (setting) => compareSizes(setting, [...PROTOCOLS, ...ACCESS]);
