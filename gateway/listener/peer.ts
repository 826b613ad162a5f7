import type { Client, TrustedProxies } from "../../access/trusted-proxies.ts";
import type { ClientCertificate } from "../../access/workloads/certificate.ts";
import type { Fault } from "../http/fault.ts";
import { headerValue, type RawHeaders } from "../http/headers.ts";
import type { InterceptedTunnel } from "../http/request.ts";
import { CLOSE_BEFORE_EXPIRY_MS } from "../pipeline/intercept.ts";

interface Circumstances {
  /** Given only if the peer is one of them. */
  readonly proxies?: TrustedProxies | undefined;
  readonly certificate?: ClientCertificate | undefined;
  readonly tunnel?: InterceptedTunnel | undefined;
  readonly refusal?: Fault | undefined;
}

/** Who is at the other end of a caller's socket. It may be a load balancer, with another client behind each request. */
export class Peer {
  readonly client: Client;
  readonly tunnel: InterceptedTunnel | undefined;
  /** Why it may send nothing but probes. */
  readonly refusal: Fault | undefined;
  readonly #proxies: TrustedProxies | undefined;
  readonly #certificate: ClientCertificate | undefined;

  constructor(client: Client, { proxies, certificate, tunnel, refusal }: Circumstances = {}) {
    this.client = client;
    this.tunnel = tunnel;
    this.refusal = refusal;
    this.#proxies = proxies;
    this.#certificate = certificate;
  }

  /** Its socket should close between requests, so that the next one begins with a new certificate or CONNECT. */
  get isDraining(): boolean {
    if (this.tunnel?.isDraining) return true;
    return this.#certificate !== undefined && Date.now() >= this.#certificate.expiresAt - CLOSE_BEFORE_EXPIRY_MS;
  }

  clientOf(headers: RawHeaders): Client {
    const { client } = this;
    return (
      this.#proxies?.behind(
        client,
        headerValue(headers, "x-forwarded-for"),
        headerValue(headers, "x-forwarded-proto"),
      ) ?? client
    );
  }

  /** A balancer's own certificate proves nothing of the requests that it forwards. */
  certificateFor(headers: RawHeaders): ClientCertificate | undefined {
    return this.#proxies && headerValue(headers, "x-forwarded-for") !== undefined ? undefined : this.#certificate;
  }
}
