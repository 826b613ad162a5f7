import type { ConnectionOptions } from "node:tls";
import { type Client, type ClientOptions, createClient } from "../client/index.ts";
import { PcxError } from "../proto/failure.ts";
import { readOwnerFile } from "../server/owner-file.ts";
import type { GlobalOptions } from "./action.ts";
import { fetchWith } from "./fetch.ts";
import { readOwnToken } from "./own-token.ts";

/** Through `PCX_URL` and the user's own token, or else as the owner. The owner's token goes only to the host that left it. */
export async function hostAccess({ data, workspace }: GlobalOptions): Promise<ClientOptions> {
  const url = process.env.PCX_URL?.trim();
  // It is read now too, so that a mistake in it is the first thing said.
  const token = readOwnToken() === undefined ? undefined : () => readOwnToken() as string;
  if (url && !token)
    throw new PcxError("invalid", "PCX_URL is set without PCX_TOKEN or PCX_TOKEN_FILE; set both, or neither");
  if (url && token) return { url, token, workspace, fetch: fetchWith() };
  const owner = await ownerAccess(data);
  return { ...owner, token: token ?? owner.token, workspace };
}

/** To the host that runs on this data folder, whatever the environment says. */
export async function ownerAccess(data: string): Promise<ClientOptions> {
  const { url, token, cert } = readOwnerFile(data);
  return { url, token, fetch: fetchWith(cert ? await trusting(cert) : {}) };
}

export async function connect(options: GlobalOptions): Promise<Client> {
  return createClient(await hostAccess(options));
}

/** Trusts exactly the host's own certificate, which need not name the loopback address that it is reached on. */
async function trusting(cert: string): Promise<ConnectionOptions> {
  const { X509Certificate } = await import("node:crypto");
  const { fingerprint256 } = new X509Certificate(cert);
  return {
    ca: cert,
    allowPartialTrustChain: true,
    checkServerIdentity: (_, shown) =>
      shown.fingerprint256 === fingerprint256 ? undefined : new Error("it shows another certificate"),
  };
}
