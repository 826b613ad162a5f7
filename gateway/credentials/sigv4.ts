import { createHash, createHmac, type Hash, type Hmac, hash } from "node:crypto";
import { parse as parseQuery } from "node:querystring";
import { SignatureV4 } from "@smithy/signature-v4";
import { PcxError } from "../../proto/failure.ts";
import { MiB } from "../../proto/units.ts";
import { headerValue, pairsOf, withoutHeaders } from "../http/headers.ts";
import { joinTarget, splitTarget } from "../http/query.ts";
import { isStream } from "../http/request.ts";
import type { UnsignedRequest } from "./credential.ts";
import type { SigningKeys } from "./grant.ts";

export const MAX_HASHED_BYTES = 32 * MiB;
const PAYLOAD_HASH = "x-amz-content-sha256";
/** A caller's SDK has signed with its pcx token, and these were part of that. */
const CALLERS_OWN = new Set(["x-amz-date", "x-amz-security-token", PAYLOAD_HASH]);
const SIGNED = /^(x-amz-|content-(type|md5|encoding)$)/;

class Sha256 {
  readonly #hash: Hash | Hmac;

  constructor(key?: unknown) {
    this.#hash = key ? createHmac("sha256", key as Uint8Array) : createHash("sha256");
  }

  update(bytes: Uint8Array): void {
    this.#hash.update(bytes);
  }

  async digest(): Promise<Uint8Array> {
    return this.#hash.digest();
  }
}

interface SigningTerms {
  readonly region: string;
  readonly service: string;
  readonly credentials: SigningKeys & { readonly sessionToken?: string | undefined };
}

export async function sign(
  { region, service, credentials }: SigningTerms,
  request: UnsignedRequest,
): Promise<Pick<UnsignedRequest, "target" | "headers">> {
  const isS3 = /^s3($|-(outposts|object-lambda)$|express$)/.test(service);
  const stated = headerValue(request.headers, PAYLOAD_HASH);
  if (stated?.startsWith("STREAMING-AWS4-")) {
    const why = "the body's chunks are signed with the pcx token, which AWS would refuse";
    throw new PcxError("invalid", `${why}; turn off chunked encoding in the SDK, or reach the gateway by https`);
  }
  let { body } = request;
  // Only S3 takes a body that it was given no hash of, so only there can one stream.
  if (isStream(body) && !isS3) body = await request.readBody(MAX_HASHED_BYTES);
  const payloadHash = (isS3 && stated) || (isStream(body) ? "UNSIGNED-PAYLOAD" : hash("sha256", body ?? ""));

  const [writtenPath, query] = splitTarget(request.target);
  const path = isS3 ? asS3Spells(writtenPath) : writtenPath;
  const { host, hostname, protocol } = new URL(request.origin);
  const passed = withoutHeaders(request.headers, CALLERS_OWN);
  const covered: Record<string, string> = {};
  for (const [written, value] of pairsOf(passed)) {
    const name = written.toLowerCase();
    if (SIGNED.test(name)) covered[name] = name in covered ? `${covered[name]},${value}` : value;
  }

  const signer = new SignatureV4({ credentials, region, service, sha256: Sha256, uriEscapePath: !isS3 });
  const { headers } = await signer.sign({
    method: request.method,
    protocol,
    hostname,
    path,
    query: parseQuery(query ?? "", "&", "=", { maxKeys: 0 }) as Record<string, string | string[]>,
    headers: { ...covered, host, [PAYLOAD_HASH]: payloadHash },
  });
  const added = Object.entries(headers).filter(([name]) => name === "authorization" || CALLERS_OWN.has(name));
  return { target: joinTarget(path, query), headers: [...passed, ...added.flat()] };
}

/** S3 checks the signature against its own spelling of the key, so that spelling is what is signed and sent. */
function asS3Spells(path: string): string {
  return path.replace(/%[\da-f]{2}|[^\w.~/-]/gi, (piece) => {
    const code = piece.length === 3 ? Number.parseInt(piece.slice(1), 16) : piece.charCodeAt(0);
    const character = String.fromCharCode(code);
    return /[\w.~-]/.test(character) ? character : `%${code.toString(16).toUpperCase().padStart(2, "0")}`;
  });
}
