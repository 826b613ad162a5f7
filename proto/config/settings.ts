import { isIP } from "node:net";
import { z } from "zod";
import {
  AddressRange,
  BaseUrl,
  checkedText,
  DEFAULT_WORKSPACE,
  Duration,
  keyword,
  listOf,
  MAX_LIST_ITEMS,
  Name,
  numeric,
  PositiveWait,
  Size,
  Wait,
} from "../fields.ts";
import { type Endpoint, parseEndpoint } from "../http.ts";
import { durationMs, parseSize } from "../units.ts";
import { TokenFile } from "./credentials.ts";
import { FirewallSettings } from "./firewall.ts";

const ENDPOINT_FORM = "an address and a port, such as 127.0.0.1:7400";
export const ListenAddress = checkedText(
  (text) => (parseEndpoint(text) ? undefined : `"${text}" is not ${ENDPOINT_FORM}`),
  `write ${ENDPOINT_FORM}`,
).transform((text) => parseEndpoint(text) as Endpoint);

const NameServer = checkedText((text) => {
  const endpoint = parseEndpoint(text);
  const valid = isIP(text) || (endpoint?.port && isIP(endpoint.host));
  return valid ? undefined : `"${text}" is not a name server; write its IP address, with a port if that is not 53`;
});

const Dns = z
  .strictObject({ servers: z.array(NameServer).max(16).optional(), resolver: keyword(["dns", "system"]).optional() })
  .refine(({ servers, resolver }) => resolver !== "system" || !servers?.length, {
    path: ["servers"],
    error: "the system's resolver chooses its own servers; keep one of the two settings",
  });

const ParentProxy = z.strictObject({
  url: checkedText((text) =>
    URL.canParse(text) && /^https?:\/\/[^/?#@]+\/?$/i.test(text)
      ? undefined
      : "write http://HOST:PORT or https://HOST:PORT, with any user and password under keys of those names",
  ),
  user: z.string().optional(),
  password: z.string().optional(),
  ca: z.string().optional(),
  direct: listOf(AddressRange),
});

const AdminUrl = BaseUrl.refine(
  (url) => (URL.parse(url)?.pathname ?? "/") === "/",
  "write the address with no path, such as https://pcx.example.com",
).transform((url) => new URL(url).origin);

const Path = z.string().min(1);
const TlsFiles = z.strictObject({ cert: Path, key: Path });
const GatewayTlsFiles = TlsFiles.extend({
  clientCa: Path.optional().describe("The authorities whose certificates callers may show, in place of a token."),
});
export type TlsFiles = z.infer<typeof GatewayTlsFiles>;

/** PEM text. */
export interface TlsIdentity {
  readonly cert: string;
  readonly key: string;
}

export interface ListenerTls extends TlsIdentity {
  /** The authorities of callers' certificates. */
  readonly ca?: string[];
}

const Bytes = Size.transform((text) => parseSize(text) as number);

const Log = z.strictObject({
  level: keyword(["debug", "info", "warn", "error"]).default("info"),
  sample: numeric(z.number().min(0).max(1)).default(1),
  retention: z
    .strictObject({ age: Duration.transform(durationMs).prefault("7d"), size: Bytes.prefault("512MB") })
    .prefault({}),
});

const Tracing = z.strictObject({
  connection: Name,
  workspace: Name.default(DEFAULT_WORKSPACE),
  sample: numeric(z.number().min(0).max(1)).default(0),
});

const Nats = z
  .strictObject({
    servers: z.array(z.string()).max(100).optional(),
    user: z.string().optional(),
    password: z.string().optional(),
    creds: Path.optional(),
    tls: z.strictObject({ ca: Path, cert: Path, key: Path }).partial().optional(),
  })
  .refine(({ user, password }) => (user === undefined) === (password === undefined), {
    error: "give both user and password, or neither",
  });

/**
 * The part of `pcx.yaml` that is about one process, and so is never stored or shared. Once parsed, its durations are
 * milliseconds and its sizes are bytes.
 */
export const Settings = z.strictObject({
  listen: ListenAddress.prefault("127.0.0.1:7400"),
  admin: ListenAddress.prefault("127.0.0.1:7401"),
  metrics: ListenAddress.optional(),
  publicUrl: BaseUrl.transform((url) => new URL(url).href.replace(/\/$/, "")).optional(),
  adminUrl: AdminUrl.optional(),
  trustedProxies: listOf(AddressRange).describe("The load balancers that are believed on who a client is."),
  proxyProtocol: z
    .literal([true, false, "optional"])
    .optional()
    .describe("Whether trustedProxies must send a PROXY header. With `optional`, they may. Default: false."),
  sessions: z.strictObject({ life: PositiveWait.transform(durationMs).prefault("12h") }).prefault({}),
  denyRanges: listOf(AddressRange).describe("Never reached, whatever `private` says."),
  dns: Dns.optional(),
  parentProxy: ParentProxy.optional(),
  tokenFiles: z
    .record(TokenFile, z.array(BaseUrl.transform((url) => new URL(url).origin)).max(MAX_LIST_ITEMS))
    .optional()
    .describe("The files of this machine that a credential may name, each with the origins that it may be sent to."),
  tls: z.strictObject({ gateway: GatewayTlsFiles.optional(), admin: TlsFiles.optional() }).prefault({}),
  nats: Nats.prefault({}),
  firewall: FirewallSettings.optional(),
  log: Log.prefault({}),
  tracing: Tracing.optional(),
  runs: z.strictObject({ retention: Duration.transform(durationMs).prefault("30d") }).prefault({}),
  denyFile: Path.optional(),
  maxStale: Duration.transform(durationMs).prefault("24h"),
  maxOpenRequests: numeric(z.int().min(1)).default(20_000),
  maxWait: Duration.transform(durationMs).prefault("500ms"),
  drain: Wait.transform(durationMs).prefault("25s"),
});
export type Settings = z.infer<typeof Settings>;
