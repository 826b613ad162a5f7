import { type Client, type ClientOptions, createClient } from "../client/index.ts";
import { PcxError } from "../proto/failure.ts";
import type { GlobalOptions } from "./action.ts";
import { readOwnerFile } from "./owner-file.ts";

/** Through `PCX_URL` and `PCX_TOKEN`, or else as the owner. The owner's token goes only to the host that left it. */
export async function hostAccess({ data, workspace }: GlobalOptions): Promise<ClientOptions> {
  const url = process.env.PCX_URL?.trim();
  const token = process.env.PCX_TOKEN?.trim();
  if (token === "")
    throw new PcxError("invalid", "PCX_TOKEN is set but empty; give it a token, or unset it to act as the owner");
  if (url && !token) throw new PcxError("invalid", "PCX_URL is set without PCX_TOKEN; set both, or neither");
  if (url && token) return { url, token, workspace };
  const owner = readOwnerFile(data);
  return {
    url: owner.url,
    token: token ?? owner.token,
    workspace,
    fetch: owner.cert ? await trusting(owner.cert) : undefined,
  };
}

export async function connect(options: GlobalOptions): Promise<Client> {
  return createClient(await hostAccess(options));
}

/** Trusts exactly the host's own certificate, which need not name the loopback address that it is reached on. */
async function trusting(cert: string): Promise<typeof fetch> {
  const [{ X509Certificate }, undici] = await Promise.all([import("node:crypto"), import("undici")]);
  const { fingerprint256 } = new X509Certificate(cert);
  const dispatcher = new undici.Agent({
    // A call ends by its own deadline, which may be far off.
    headersTimeout: 0,
    connect: {
      ca: cert,
      allowPartialTrustChain: true,
      checkServerIdentity: (_, shown) =>
        shown.fingerprint256 === fingerprint256 ? undefined : new Error("it shows another certificate"),
    },
  });
  return ((url: string, init: object) => undici.fetch(url, { ...init, dispatcher })) as unknown as typeof fetch;
}
