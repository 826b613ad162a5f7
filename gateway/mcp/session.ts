import {
  Client,
  type ConnectOptions,
  type Implementation,
  ProtocolError,
  SdkHttpError,
} from "@modelcontextprotocol/client";
import { VERSION } from "../../platform/version.ts";
import { SECOND } from "../../proto/units.ts";
import { type Handshake, PipelineTransport, type Send, type TransportOptions } from "./transport.ts";

/** For the handshake, and again for the list of tools. */
export const MAX_WAIT_MS = 20 * SECOND;

interface Agreed {
  readonly server: Implementation | undefined;
  /** One of these two, by the server's revision. */
  readonly handshake?: Handshake;
  readonly prior?: ConnectOptions["prior"];
}

/** The server has forgotten the session, and so did not act on the request. */
export class SessionExpiredError extends Error {}

/** What one sender has agreed with a server. It holds no socket: each use has a client of its own. */
export class Session {
  readonly #sendOwn: Send;
  #agreed: Promise<Agreed> | undefined;
  #users = 0;
  #isEnding = false;

  /** The handshake may serve several calls, so it is sent in pcx's own name. */
  constructor(sendOwn: Send) {
    this.#sendOwn = sendOwn;
  }

  /** Begins the session if need be. */
  async use<T>(
    options: Pick<TransportOptions, "send" | "onNotification">,
    work: (client: Client, server: Implementation | undefined) => Promise<T>,
  ): Promise<T> {
    this.#agreed ??= this.#agree();
    const agreeing = this.#agreed;
    const forget = (): void => {
      if (this.#agreed === agreeing) this.#agreed = undefined;
    };
    agreeing.catch(forget);
    this.#users++;
    try {
      const { server, handshake, prior } = await agreeing;
      return await this.#withClient({ ...options, handshake }, "legacy", prior, (client) => work(client, server)).catch(
        (error: unknown) => {
          if (!(error instanceof SdkHttpError) || ![400, 404].includes(error.status)) throw error;
          // The protocol says 404. Servers built on the SDK's own example say 400.
          const isAboutSession = error.status === 404 || /session/i.test(`${error.data.text}`);
          if (isAboutSession || !handshake?.sessionId) forget();
          throw isAboutSession && handshake?.sessionId ? new SessionExpiredError(error.message) : error;
        },
      );
    } finally {
      if (--this.#users === 0 && this.#isEnding) this.end();
    }
  }

  /** Once its open calls have ended, lets the server free what it holds. */
  end(): void {
    this.#isEnding = true;
    if (this.#users > 0) return;
    const send = this.#sendOwn;
    this.#agreed
      ?.then(({ handshake }) => new PipelineTransport({ send, sendLater: send, handshake }).endSession())
      // The server then lets it expire.
      .catch(() => {});
    this.#agreed = undefined;
  }

  /** The older handshake comes first, since some servers fail at any other opening. */
  #agree(): Promise<Agreed> {
    const begin = (mode: "legacy" | "auto"): Promise<Agreed> =>
      this.#withClient({ send: this.#sendOwn }, mode, undefined, async (client, { handshake }) => {
        const discover = client.getDiscoverResult();
        const server = client.getServerVersion();
        return discover ? { server, prior: { kind: "modern", discover } } : { server, handshake };
      });
    return begin("legacy").catch((error: unknown) => {
      const isRefused = error instanceof SdkHttpError ? error.status === 400 : error instanceof ProtocolError;
      return isRefused ? begin("auto") : Promise.reject(error);
    });
  }

  async #withClient<T>(
    options: Omit<TransportOptions, "sendLater">,
    mode: "legacy" | "auto",
    prior: ConnectOptions["prior"],
    work: (client: Client, transport: PipelineTransport) => Promise<T>,
  ): Promise<T> {
    const transport = new PipelineTransport({ ...options, sendLater: this.#sendOwn });
    const client = new Client({ name: "pcx", version: VERSION }, { versionNegotiation: { mode } });
    try {
      await client.connect(transport, { prior, timeout: MAX_WAIT_MS });
      return await work(client, transport);
    } catch (error) {
      throw transport.fault ?? error;
    } finally {
      await transport.close();
    }
  }
}
