import { setTimeout as sleep } from "node:timers/promises";
import { subjectIn } from "../../access/workloads/id.ts";
import { type Client, type ClientOptions, createClient } from "../../client/index.ts";
import { machineAddresses } from "../../mesh/gateway-addresses.ts";
import type { RelaySource } from "../../node-agent/network/relay.ts";
import type { IssuedToken, TokenInfo } from "../../proto/api/admin.ts";
import type { ExecProfile, ExecRefusals } from "../../proto/exec/api.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import type { GatewayAddress } from "../../proto/module/relay.ts";
import { MINUTE, SECOND } from "../../proto/units.ts";

export const TOKEN_LIFE_MS = 30 * MINUTE;
/** A refusal is on a gateway's disk before the program hears of it, and in the fleet's log a moment later. */
const [SHIPPING_MS, MAX_SHIPPING_MS] = [300, 3 * SECOND];

/** Asked each time, since a host that restarts has a new token for its owner. */
export type HostAccess = () => Promise<ClientOptions>;

export interface SessionOptions {
  readonly caller?: string | undefined;
  readonly gateway?: string | undefined;
  readonly lifeMs?: number;
}

/** One run's dealings with a host. It holds the token, which only the relay and the MCP forwarder ever ask for. */
export class Session implements RelaySource {
  readonly name = "pcx exec";
  readonly profile: ExecProfile;
  readonly #access: HostAccess;
  readonly #options: SessionOptions;
  readonly #lifeMs: number;
  readonly #issued: IssuedToken;
  readonly #timer: NodeJS.Timeout;
  #gateways: readonly GatewayAddress[];
  #renewedAt = 0;
  /** When a host last gave the token a new expiry, however near. */
  #confirmedAt = 0;
  #renewing: Promise<unknown> | undefined;

  static async open(access: HostAccess, options: SessionOptions): Promise<Session> {
    const client = createClient(await access());
    const profile = await profileFor(client, options);
    const expiresIn = `${options.lifeMs ?? TOKEN_LIFE_MS}ms`;
    return new Session(access, await client.exec.createToken({ caller: profile.caller, expiresIn }), profile, options);
  }

  private constructor(access: HostAccess, issued: IssuedToken, profile: ExecProfile, options: SessionOptions) {
    this.profile = profile;
    this.#access = access;
    this.#issued = issued;
    this.#options = options;
    this.#lifeMs = options.lifeMs ?? TOKEN_LIFE_MS;
    this.#gateways = profile.gateways;
    this.#noteRenewal(issued, Date.now());
    const renewIfDue = (): unknown => Date.now() - this.#renewedAt > this.#lifeMs / 3 && this.#renew();
    this.#timer = setInterval(renewIfDue, this.#lifeMs / 30).unref();
  }

  async current(renew: boolean): Promise<{ pass: string; gateways: readonly GatewayAddress[] }> {
    // Gateways come and go, and renew their certificates. While no host answers, the known ones are tried again.
    if (renew) await this.#findGateways().catch(() => {});
    return { pass: await this.token(), gateways: this.#gateways };
  }

  async token(): Promise<string> {
    // Timers stand still while a laptop sleeps.
    const isNearEnd = Date.now() - this.#renewedAt > 0.9 * this.#lifeMs;
    // A renewal with the same JWT gains nothing, and must not be repeated for each request.
    if (isNearEnd && Date.now() - this.#confirmedAt > this.#lifeMs / 300) await this.#renew();
    return this.#issued.token;
  }

  async accessAsCaller(): Promise<ClientOptions> {
    return { ...(await this.#access()), token: await this.token() };
  }

  /** Waits for as many as the relay saw. It sees none inside a tunnel. */
  async refusals(expected: number): Promise<ExecRefusals> {
    const deadline = performance.now() + MAX_SHIPPING_MS;
    for (;;) {
      await sleep(SHIPPING_MS);
      const { items, more } = await (await this.#asCaller()).exec.refusals({ cursor: this.profile.cursor });
      if (more || items.reduce((sum, { count }) => sum + count, 0) >= expected) return { items, more };
      if (performance.now() > deadline) return { items, more: true };
    }
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await createClient(await this.#access()).exec.deleteToken(this.#issued.id);
  }

  async #findGateways(): Promise<void> {
    this.#gateways = (await profileFor(await this.#asCaller(), this.#options)).gateways;
  }

  async #asCaller(): Promise<Client> {
    return createClient(await this.accessAsCaller());
  }

  /** A token that a JWT asked for ends with that JWT. It then counts as older, and is renewed with the next JWT in time. */
  #noteRenewal({ parent, expiresAt = "" }: TokenInfo, askedAt: number): void {
    this.#confirmedAt = askedAt;
    this.#renewedAt = subjectIn(parent) ? Math.min(askedAt, Date.parse(expiresAt) - this.#lifeMs) : askedAt;
  }

  /** A failure is tried again at the next tick. The gateway refuses the token if it has run out, and says why. */
  #renew(): Promise<unknown> {
    const [askedAt, id] = [Date.now(), this.#issued.id];
    this.#renewing ??= this.#access()
      .then((access) => createClient(access).exec.renewToken(id, { expiresIn: `${this.#lifeMs}ms` }))
      .then((renewed) => this.#noteRenewal(renewed, askedAt))
      .catch((error) => hasCode(error, "denied") && clearInterval(this.#timer))
      .finally(() => (this.#renewing = undefined));
    return this.#renewing;
  }
}

async function profileFor(client: Client, { caller, gateway }: SessionOptions): Promise<ExecProfile> {
  const profile = await client.exec.profile({ caller, addresses: machineAddresses() });
  if (gateway === undefined) return profile;
  const url = URL.parse(gateway);
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`)
    throw new PcxError("invalid", "--gateway takes http://HOST:PORT or https://HOST:PORT, with no user and no path");
  return { ...profile, gateways: [{ url: url.origin }] };
}
