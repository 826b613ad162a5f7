import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Broadcast, Stop } from "../../mesh/mesh.ts";
import { SECOND } from "../../proto/units.ts";
import { fairShares, wholeShares } from "./fair-share.ts";
import { isSmall } from "./limit.ts";
import type { Limiter } from "./limiter.ts";
import { FleetPermits } from "./permits.ts";

const ROUND_MS = 200;
/** With nothing to claim, a gateway speaks once in this many rounds, and a claim unused for as many is given up. */
const QUIET_ROUNDS = 5;
/** A silent gateway may be cut off and still serving, so its share is kept for it this long. */
const RESERVE_ROUNDS = (30 * SECOND) / ROUND_MS;
const CUT_OFF_AFTER_ROUNDS = 2 * QUIET_ROUNDS;
/** One round for a holder to let a place go, one to say that it is empty, and one for the next to take it. */
const TURN_MS = 3 * ROUND_MS;
const CLAIMS_A_MESSAGE = 500;
/** Spread over the fleet, so that no gateway can be cut off holding nothing. */
const LEAST_PART_OF_RATE = 0.02;

/** What one gateway wants of a limit, and what it holds now. */
type Claim = readonly [wantedRate: number, heldRate: number, wantedOpen: number, heldOpen: number];
const NO_CLAIM: Claim = [0, 0, 0, 0];

interface Message {
  readonly round: number;
  readonly claims: readonly (readonly [key: string, claim: Claim])[];
  readonly leaving?: boolean;
  /** Absent from a release that splits small limits into shares too. */
  readonly usesPermits?: boolean;
}

interface Peer {
  silentRounds: number;
  round: number;
  readonly claims: Map<string, { readonly claim: Claim; readonly round: number }>;
}

interface Stake {
  limiter: Limiter;
  /** Its share was worked out while the others could be heard. */
  agreed: boolean;
  wantedRate: number;
  wantedOpen: number;
  unusedRounds: number;
}

/** The size of the fleet, kept across restarts for a gateway that comes up cut off. */
export interface FleetSize {
  readonly remembered: number;
  remember(size: number): void;
}

/**
 * Makes limits hold for the whole fleet, with no request waiting on the mesh. Each gateway announces what it wants and
 * holds; all work out the same fair split; and one takes more only out of what the others have let go.
 * A small limit has shares too, but they decide only while its permits are not available.
 */
export class Shares {
  readonly #name: string;
  readonly #broadcast: Broadcast;
  readonly #size: FleetSize;
  readonly #peers = new Map<string, Peer>();
  readonly #olderPeers = new Set<string>();
  readonly #permits: FleetPermits;
  readonly #stakes = new Map<string, Stake>();
  readonly #unannounced: Stake[] = [];
  readonly #timer = setInterval(() => this.#nextRound(), ROUND_MS).unref();
  readonly #stopListening: Stop;
  #round = 0;
  #roundStartedAt = performance.now();
  #roundsSinceEcho = Infinity;
  #connectedRounds = 0;

  constructor(name: string, broadcast: Broadcast, size: FleetSize) {
    this.#name = name;
    this.#broadcast = broadcast;
    this.#size = size;
    this.#stopListening = broadcast.subscribe("shares", (body, sender) => this.#hear(decodeJson(body), sender));
    this.#announce([]);
    this.#permits = new FleetPermits({
      name,
      broadcast,
      hasOlderPeer: () => this.#olderPeers.size > 0,
    });
  }

  /** Call before a request tries the limiter. */
  claim(limiter: Limiter, limitEdited: boolean): void {
    const known = this.#stakes.get(limiter.limit.key);
    if (known?.limiter === limiter && !limitEdited) return;
    limiter.permits = isSmall(limiter.limit) ? this.#permits : undefined;
    const stake = known ?? { limiter, agreed: false, wantedRate: 0, wantedOpen: 1, unusedRounds: 0 };
    // A limiter at rest is forgotten and made anew, which in an outage must not cost it its share.
    const kept = this.#isCutOff && !limitEdited && known?.limiter.share;
    stake.limiter = limiter;
    this.#stakes.set(limiter.limit.key, stake);
    if (kept) limiter.share = kept;
    else this.#allot(stake, this.#members());
    if (this.#unannounced.push(stake) === 1) setImmediate(() => this.#announce(this.#unannounced.splice(0)));
  }

  close(): void {
    clearInterval(this.#timer);
    this.#stopListening();
    this.#permits.close();
    this.#publish({ round: this.#round, claims: [], leaving: true });
  }

  get #isCutOff(): boolean {
    return this.#roundsSinceEcho > CUT_OFF_AFTER_ROUNDS || this.#permits.isCutOff;
  }

  #hear({ round, claims, leaving, usesPermits }: Message, sender: string): void {
    if (sender === this.#name) {
      this.#roundsSinceEcho = 0;
      return;
    }
    const peer = this.#peers.get(sender) ?? { silentRounds: 0, round, claims: new Map() };
    if (leaving) this.#peers.delete(sender);
    else this.#peers.set(sender, peer);
    if (leaving || usesPermits) this.#olderPeers.delete(sender);
    else this.#olderPeers.add(sender);
    if (round !== peer.round) {
      for (const [key, told] of peer.claims) if (told.round !== peer.round) peer.claims.delete(key);
    }
    peer.silentRounds = 0;
    peer.round = round;
    for (const [key, claim] of claims) peer.claims.set(key, { claim, round });
  }

  #nextRound(): void {
    const seconds = (performance.now() - this.#roundStartedAt) / SECOND;
    this.#roundStartedAt = performance.now();
    this.#round++;
    this.#roundsSinceEcho++;
    this.#permits.tick();
    if (!this.#isCutOff) this.#countPeers();

    const members = this.#members();
    for (const [key, stake] of this.#stakes) {
      const { limiter } = stake;
      const { arrivals, mostAtOnce, heldUp } = limiter.takeDemand();
      // Callers who are held up send less than they would like to, so what arrived understates their need.
      const rate = (heldUp ? 2 * arrivals + mostAtOnce : arrivals) / seconds;
      stake.wantedRate = Math.max(rate, (stake.wantedRate + rate) / 2);
      stake.wantedOpen = mostAtOnce;
      stake.unusedRounds = mostAtOnce > 0 ? 0 : stake.unusedRounds + 1;
      // From the first round with no echo, so that gateways that cannot hear each other do not all take everything.
      const heard = this.#roundsSinceEcho <= 1;
      if (stake.unusedRounds > QUIET_ROUNDS && (heard || !stake.agreed)) this.#stakes.delete(key);
      else if (heard) this.#allot(stake, members);
      else if (this.#isCutOff && limiter.share.concurrency < 1) limiter.share = { ...limiter.share, concurrency: 1 };
      stake.agreed ||= heard;
    }
    if (this.#permits.isCutOff) this.#permits.fallBack();
    if (this.#stakes.size > 0 || this.#round % QUIET_ROUNDS === 0) this.#announce([...this.#stakes.values()]);
  }

  #countPeers(): void {
    for (const [name, peer] of this.#peers) {
      if (++peer.silentRounds > CUT_OFF_AFTER_ROUNDS) this.#olderPeers.delete(name);
      if (peer.silentRounds > RESERVE_ROUNDS) this.#peers.delete(name);
    }
    if (++this.#connectedRounds > CUT_OFF_AFTER_ROUNDS) this.#size.remember(this.#peers.size + 1);
  }

  /** Everyone's name, in an order that all share and that turns, so that the odd place goes to each in time. */
  #members(): string[] {
    const names = [this.#name, ...this.#peers.keys()].sort();
    const turn = Math.floor(Date.now() / TURN_MS) % names.length;
    const unheard = Math.max(0, this.#size.remembered - names.length);
    return [...names.slice(turn), ...names.slice(0, turn), ...Array<string>(unheard).fill("")];
  }

  #allot({ limiter, wantedRate, wantedOpen }: Stake, members: readonly string[]): void {
    const { key, perSecond, concurrency } = limiter.limit;
    const own = members.indexOf(this.#name);
    const claims = members.map((name): Claim => this.#peers.get(name)?.claims.get(key)?.claim ?? NO_CLAIM);
    claims[own] = [wantedRate, 0, wantedOpen, 0];
    // Cut off, it has one chance, and must take it that all who have claimed nothing want as much as it does.
    for (const [index, claim] of this.#isCutOff ? claims.entries() : []) {
      if (index === own || claim === NO_CLAIM) claims[index] = [Infinity, 0, Infinity, 0];
    }
    const column = (index: 0 | 1 | 2 | 3): number[] => claims.map((claim) => claim[index]);
    const free = (limit: number, held: number[]): number => held.reduce((left, some) => left - some, limit);

    const share = { perSecond, concurrency };
    if (perSecond < Infinity) {
      const fair = fairShares(perSecond, column(0))[own] as number;
      share.perSecond = Math.max(
        Math.min(fair, free(perSecond, column(1))),
        (perSecond * LEAST_PART_OF_RATE) / members.length,
      );
    }
    if (concurrency < Infinity) {
      const fair = wholeShares(fairShares(concurrency, column(2)))[own] as number;
      share.concurrency = Math.max(Math.min(fair, free(concurrency, column(3))), this.#isCutOff ? 1 : 0);
    }
    limiter.share = share;
  }

  #announce(stakes: readonly Stake[]): void {
    const finite = (amount: number): number => (amount < Infinity ? amount : 0);
    const claims = stakes.map(({ limiter, wantedRate, wantedOpen }): [string, Claim] => {
      const { perSecond, concurrency } = limiter.share;
      // Permits may open more than the share, which is then only kept ready for an outage.
      const open = limiter.permits?.available ? 0 : limiter.open;
      return [limiter.limit.key, [wantedRate, finite(perSecond), wantedOpen, Math.max(open, finite(concurrency))]];
    });
    do this.#publish({ round: this.#round, claims: claims.splice(0, CLAIMS_A_MESSAGE) });
    while (claims.length > 0);
  }

  #publish(message: Message): void {
    this.#broadcast.publish("shares", encodeJson({ ...message, usesPermits: true }));
  }
}
