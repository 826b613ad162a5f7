import { X509Certificate } from "node:crypto";
import { z } from "zod";
import { AddressRange, BaseUrl, checkedText, listOf, lowerCased } from "./fields.ts";
import { HOP_BY_HOP_HEADERS } from "./http.ts";
import { Limits } from "./limits.ts";
import { parsePathRule } from "./rule-syntax.ts";
import { KiB, MiB } from "./units.ts";

const MAX_SECRET_LENGTH = 16 * KiB;
const MAX_FIXED_HEADERS = 20;

export const AllowRule = checkedText((text) =>
  parsePathRule(text) ? undefined : `"${text}" is not a rule; write a method and a path, such as "GET /repos/**"`,
);

const HeaderName = checkedText((name) => {
  if (!/^[!#$%&'*+.^`|~\w-]{1,100}$/.test(name)) return `"${name}" is not a header name`;
  const lower = name.toLowerCase();
  const reserved = HOP_BY_HOP_HEADERS.has(lower) || ["host", "content-length", "expect"].includes(lower);
  return reserved ? `the gateway sets ${name} itself; remove it` : undefined;
});

const Text = z.string().max(MAX_SECRET_LENGTH);
const HeaderText = Text.regex(
  /^[\t\x20-\x7e]*$/,
  "goes into a header, so it may hold only printable ASCII on one line",
);
const Key = HeaderText.trim().min(1, "is empty");

const AuthByType = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("bearer"), token: Key }),
  z.strictObject({
    type: z.literal("basic"),
    user: Text.refine((user) => !user.includes(":"), "a Basic user name may not hold ':'"),
    password: Text.default(""),
  }),
  z.strictObject({
    type: z.literal("header"),
    name: HeaderName,
    prefix: HeaderText.optional().describe("Text before the token, such as 'Token '."),
    token: Key,
  }),
  z.strictObject({ type: z.literal("query"), name: z.string().min(1).max(100), token: Text.min(1, "is empty") }),
]);

export const Auth = z.preprocess(
  (auth) => (auth instanceof Object && "type" in auth ? { ...auth, type: lowerCased(auth.type) } : auth),
  AuthByType,
) as z.ZodType<z.output<typeof AuthByType>, z.input<typeof AuthByType>>;
export type Auth = z.infer<typeof Auth>;

const FixedHeaders = z
  .record(HeaderName, z.union([HeaderText, z.strictObject({ secret: Key })]))
  .refine((headers) => Object.keys(headers).length <= MAX_FIXED_HEADERS, `has more than ${MAX_FIXED_HEADERS} headers`);

const Certificates = checkedText((pem) => {
  try {
    new X509Certificate(pem);
    return undefined;
  } catch {
    return "holds no certificate in PEM form";
  }
}).max(MiB);

export const ConnectionSpec = z.strictObject({
  url: BaseUrl.describe("Every request goes below this URL."),
  auth: Auth.optional().describe("The credential. Write-only."),
  headers: FixedHeaders.optional().describe(
    "Set on every request. Values are write-only; `{ secret }` ones are masked in replies.",
  ),
  allow: listOf(AllowRule).describe("Methods and paths below `url`. Default: all."),
  limits: Limits.optional(),
  private: listOf(AddressRange).describe("Inside ranges that this connection alone may reach."),
  tls: z.strictObject({ ca: Certificates.describe("Trusted in place of the usual authorities.") }).optional(),
});
export type ConnectionSpec = z.infer<typeof ConnectionSpec>;

/** The part of a connection that is only ever stored sealed. */
export type ConnectionSecret = Pick<ConnectionSpec, "auth" | "headers">;

/** The part that may be shown. */
export const ConnectionShape = ConnectionSpec.extend({
  auth: z.object({ type: z.string(), name: z.string().optional() }).optional(),
  headers: z.array(z.string()).optional(),
});
export type ConnectionShape = z.infer<typeof ConnectionShape>;
