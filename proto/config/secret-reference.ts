/** In place of a secret, a connection may say where a secret manager keeps it. */
import { z } from "zod";
import { checkedText, Name, Wait } from "../fields.ts";
import { isObject } from "../module/json.ts";
import { durationMs, MINUTE, parseDuration, SECOND } from "../units.ts";
import type { Path } from "../validation.ts";

const MIN_REFRESH_MS = SECOND;
const DEFAULT_REFRESH_MS = MINUTE;

const Refresh = Wait.refine((text) => (parseDuration(text) ?? Infinity) >= MIN_REFRESH_MS, "must be at least 1s")
  .optional()
  .describe("How often to look for a new value. Default: 1min.");
const Field = z.string().min(1).max(500);

export function vaultPath(example: string): z.ZodString {
  return checkedText((text) => {
    const steps = text.replace(/^\/|\/$/g, "").split("/");
    return steps.some((step) => /^\.{0,2}$/.test(step)) ? `write a path, such as ${example}` : undefined;
  }).max(1000);
}

const VaultReference = z.strictObject({
  vault: Name.describe("The connection to Vault or OpenBao."),
  path: vaultPath("secret/data/github").describe("As in Vault's HTTP API, after /v1/."),
  field: Field,
  refresh: Refresh,
});

const AwsReference = z.strictObject({
  awsSecret: Name.describe("The connection to AWS Secrets Manager."),
  id: z.string().min(1).max(2048).describe("The secret's name or ARN."),
  field: Field.optional().describe("A key of the secret's JSON. Default: the whole secret."),
  refresh: Refresh,
});

export const SecretReference = z.union([VaultReference, AwsReference]);
export type SecretReference = z.infer<typeof SecretReference>;

/** A field that takes a secret, or a reference to one. What is fetched must pass `value` too. */
export function orReference<T extends z.ZodType>(
  value: T,
): z.ZodUnion<[T, typeof VaultReference, typeof AwsReference]> {
  return z.union([value, VaultReference, AwsReference]);
}

/** With a value in place of each reference. */
export type Resolved<T> = T extends SecretReference ? never : T extends object ? { [K in keyof T]: Resolved<T[K]> } : T;

/** The keys of a connection or template that may hold references. */
export interface SecretKeys {
  readonly auth?: object | undefined;
  readonly headers?: object | undefined;
  readonly tls?: object | undefined;
}

export interface PlacedReference {
  readonly path: Path;
  readonly reference: SecretReference;
}

/** By its keys alone, since a template is not checked until it is extended. */
export function isReference(value: unknown): value is SecretReference {
  if (!isObject(value)) return false;
  return (typeof value.vault === "string" && "path" in value) || (typeof value.awsSecret === "string" && "id" in value);
}

/** In the order of their paths, however they were written. */
export function referencesIn({ auth, headers, tls }: SecretKeys): PlacedReference[] {
  const below = (value: unknown, path: Path): PlacedReference[] =>
    Object.entries(value instanceof Object ? value : {})
      .sort(([one], [other]) => (one < other ? -1 : 1))
      .flatMap(([key, each]) =>
        isReference(each) ? { path: [...path, key], reference: each } : below(each, [...path, key]),
      );
  return [...below(auth, ["auth"]), ...below(headers, ["headers"]), ...below(tls, ["tls"])];
}

/** `values` are in the order of `referencesIn`. */
export function withValues<T extends SecretKeys>(keys: T, values: readonly string[]): Resolved<T> {
  const filled = structuredClone(keys);
  for (const [at, { path }] of referencesIn(keys).entries()) {
    const holder = path.slice(0, -1).reduce((within: object, key) => Reflect.get(within, key), filled);
    Reflect.set(holder, path.at(-1) as string, values[at]);
  }
  return filled as Resolved<T>;
}

/** The name of the connection that it is fetched on. */
export function managerOf(reference: SecretReference): string {
  return "vault" in reference ? reference.vault : reference.awsSecret;
}

/** `corp-vault:secret/data/github`. The fields of one secret are fetched together. */
export function sourceOf(reference: SecretReference): string {
  return `${managerOf(reference)}:${"vault" in reference ? reference.path : reference.id}`;
}

export function refreshMsOf({ refresh }: SecretReference): number {
  return refresh === undefined ? DEFAULT_REFRESH_MS : durationMs(refresh);
}
