import { decodeFramed, decodeJson } from "../../../mesh/format.ts";
import type { Requests } from "../../../mesh/mesh.ts";
import { failureOf, PcxError } from "../../../proto/failure.ts";
import type { Downloaded, RegistryName } from "../../../proto/gateway/download.ts";
import { encodeGatewayRequest, type GatewayRequest } from "../../../proto/gateway/rpc.ts";
import { MINUTE, MiB } from "../../../proto/units.ts";
import { type Mention, quoted } from "./lock-file.ts";

const DOWNLOAD_TIMEOUT_MS = 10 * MINUTE;
export const MAX_INSTALL_BYTES = 1024 * MiB;
/** A lock file that was made away from the operator's mirror names these. */
const PUBLIC_ORIGINS = ["https://registry.npmjs.org", "https://pypi.org"];
export const DOWNLOADS_AT_ONCE = 4;
/** A server that compressed an archive again would have it arrive with another hash. */
export const AS_STORED = { "accept-encoding": "identity" };

export interface Download extends Downloaded {
  readonly body: Buffer;
}

/** What fetching either kind of package needs. */
export interface FetchDeps {
  readonly registries: Registries;
  /** Stores an archive, and gives its hash. */
  keep(archive: Uint8Array): Promise<string>;
  progress(message: string): void;
}

export interface InstallRequest {
  readonly caller: string;
  readonly requestId: string;
  readonly signal: AbortSignal;
}

/** The package registries as one install sees them, through a gateway. */
export class Registries {
  readonly #requests: Pick<Requests, "send">;
  readonly #install: InstallRequest;
  readonly #origins = new Map<RegistryName, string>();
  #bytes = 0;

  constructor(requests: Pick<Requests, "send">, install: InstallRequest) {
    this.#requests = requests;
    this.#install = install;
  }

  /** Refuses a lock file that expects its packages from somewhere else, so that nobody thinks it was obeyed. */
  async checkMentions(mentions: readonly Mention[]): Promise<void> {
    for (const { where, registry, url } of mentions) {
      const named = URL.parse(url)?.origin ?? url;
      if (PUBLIC_ORIGINS.includes(named)) continue;
      const own =
        this.#origins.get(registry) ?? new URL(decodeJson(await this.#ask({ op: "registry", registry }))).origin;
      this.#origins.set(registry, own);
      if (named === own) continue;
      const why = `it points at ${quoted(named)}, and a lock file cannot choose where a package comes from`;
      throw new PcxError("invalid", `${where}: ${why}; remove that, or lock against ${own}`);
    }
  }

  /** `what` names it in errors. */
  async get(registry: RegistryName, url: string, what: string, headers: Record<string, string>): Promise<Download> {
    const { caller, requestId } = this.#install;
    const reply = await this.#ask({ op: "download", registry, url, headers, caller, requestId }).catch((error) => {
      const { code, detail } = failureOf(error);
      const why = code === "too_large" ? `${detail.split(";")[0]}; use a smaller package` : detail;
      throw new PcxError(code === "outcome_unknown" ? "unavailable" : code, `cannot get ${what}: ${why}`);
    });
    const [head, body] = decodeFramed<Downloaded>(reply);
    const answered = `cannot get ${what}: ${new URL(head.url).host} answered ${head.status}`;
    if (head.status === 404) throw new PcxError("not_found", `${answered}; lock a version that the registry has`);
    if (head.status !== 200)
      throw new PcxError("upstream_failed", `${answered}; try again, or have customModules.registries checked`);
    this.#bytes += body.length;
    if (this.#bytes > MAX_INSTALL_BYTES)
      throw new PcxError("too_large", `the packages are past the limit of ${MAX_INSTALL_BYTES / MiB} MB; lock fewer`);
    return { ...head, body };
  }

  #ask(question: GatewayRequest): Promise<Uint8Array> {
    const options = { timeoutMs: DOWNLOAD_TIMEOUT_MS, signal: this.#install.signal };
    return this.#requests.send({ tier: "gateway" }, encodeGatewayRequest(question), options);
  }
}

export function hashMismatch(file: string, lockFile: string): PcxError {
  const why = `${file}, as the registry sent it, does not have the hash that ${lockFile} gives`;
  return new PcxError("invalid", `${why}; one of the two was changed, so find out which before you lock it again`);
}
