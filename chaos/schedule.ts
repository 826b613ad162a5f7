/** Which faults strike, in what order, on what and for how long. A schedule is data, and follows from its seed alone. */
import { hash } from "node:crypto";
import { SECOND } from "../proto/units.ts";
import { NAMES, type Name, PCX_NAMES, TIERS, type Tier } from "./fleet/names.ts";

export const LOSSES = ["kill", "freeze", "cut"] as const;
export type Loss = (typeof LOSSES)[number];

export type Fault =
  | { readonly kind: Loss; readonly machines: readonly Name[] }
  | { readonly kind: "fill"; readonly machine: Name }
  /** Leaves these processes no file descriptor. */
  | { readonly kind: "starve"; readonly machines: readonly Name[] }
  /** Freezes a gateway for a moment under heavy load, and lasts until it serves that load again. */
  | { readonly kind: "pause"; readonly gateway: Name; readonly ms: number; readonly perSecond: number }
  /** Congests the whole network. */
  | { readonly kind: "slow" }
  | { readonly kind: "flip"; readonly answers: "inside" | "mixed" }
  /** Kills the NATS server that leads this stream. */
  | { readonly kind: "leader"; readonly stream: string }
  /** Loses one more NATS server. */
  | { readonly kind: "quorum"; readonly by: Loss }
  /** Stops and starts each process of a tier, one at a time. */
  | { readonly kind: "restart"; readonly tier: Tier };

interface Stage {
  readonly faults: readonly Fault[];
  readonly holdMs: number;
  /** It takes one process and no more, and is held at least until tool calls have resumed without that one. */
  readonly isOneLoss?: true;
}

/** Its stages add up. After the last, all is repaired, and the fleet must become whole. */
export type Episode = readonly Stage[];

/** Longer than the deadline, so that a failure which comes late is seen. */
const FULL_HOLD_MS = 12 * SECOND;
const STREAMS = ["PCX_CONFIG", "PCX_STATE_RUNS", "PCX_LOGS_REFUSALS"];

class Dice {
  readonly #seed: number;
  #throws = 0;

  constructor(seed: number) {
    this.#seed = seed;
  }

  below(limit: number): number {
    return hash("sha256", `${this.#seed}/${this.#throws++}`, "buffer").readUInt32BE() % limit;
  }

  pick<T>(choices: readonly T[]): T {
    return choices[this.below(choices.length)] as T;
  }

  shuffle<T>(items: readonly T[]): T[] {
    const left = [...items];
    return items.flatMap(() => left.splice(this.below(left.length), 1));
  }

  ms(leastSeconds: number, mostSeconds: number): number {
    return leastSeconds * SECOND + this.below((mostSeconds - leastSeconds) * SECOND);
  }
}

function oneLoss(holdMs: number, ...faults: Fault[]): Stage {
  return { faults, holdMs, isOneLoss: true };
}

function flip(dice: Dice): Fault {
  return { kind: "flip", answers: dice.pick(["inside", "mixed"] as const) };
}

/** The disk fills as NATS goes, since an outbox that is being emptied needs no new room. */
function leaderThenQuorum(dice: Dice): Episode {
  const fill: Fault = { kind: "fill", machine: dice.pick([...TIERS.gateway, ...PCX_NAMES]) };
  return [
    oneLoss(dice.ms(1, 2), { kind: "leader", stream: dice.pick(STREAMS) }),
    { faults: [{ kind: "quorum", by: dice.pick(LOSSES) }, fill], holdMs: dice.ms(2, 5) },
  ];
}

/** One machine of each of some tiers is on the far side, and always a NATS server. */
function split(dice: Dice): Stage {
  const others = dice.shuffle([TIERS.host, TIERS.gateway, TIERS.node]).slice(dice.below(3));
  const machines = [TIERS.nats, ...others].map((tier) => dice.pick<Name>(tier));
  return { faults: [{ kind: "cut", machines }, flip(dice)], holdMs: dice.ms(3, 9) };
}

/** Every kind of fault, in about a minute. */
export function seededSchedule(seed: number): Episode[] {
  const dice = new Dice(seed);
  const [first, second, third] = dice.shuffle(NAMES) as [Name, Name, Name];
  const tiers = dice.shuffle(Object.keys(TIERS) as Tier[]);
  const starved = [TIERS.host, TIERS.gateway, TIERS.node].map((tier) => dice.pick<Name>(tier));
  const pause: Fault = { kind: "pause", gateway: dice.pick(TIERS.gateway), ms: dice.ms(1, 2), perSecond: 250 };
  return dice.shuffle<Episode>([
    [oneLoss(dice.ms(2, 3), { kind: dice.pick(LOSSES), machines: [first] }, flip(dice))],
    [
      {
        faults: [
          { kind: "freeze", machines: [second] },
          { kind: "starve", machines: starved },
        ],
        holdMs: dice.ms(0, 3),
      },
      { faults: [{ kind: "kill", machines: [third] }], holdMs: dice.ms(1, 5) },
    ],
    [{ faults: [{ kind: "slow" }], holdMs: dice.ms(3, 4) }, split(dice)],
    leaderThenQuorum(dice),
    [pause, ...tiers.map((tier): Fault => ({ kind: "restart", tier }))].map((fault) => ({
      faults: [fault],
      holdMs: 0,
    })),
  ]);
}

/** Each of the nine processes in turn. */
export function eachLost(kind: Loss): Episode[] {
  return NAMES.map((name) => [oneLoss(FULL_HOLD_MS, { kind, machines: [name] }, { kind: "flip", answers: "inside" })]);
}

/** Without end. No pcx process is started anew, which would hide what it had leaked. */
export function* soakSchedule(seed: number): Generator<Episode> {
  const dice = new Dice(seed);
  const calm: Episode = [{ faults: [], holdMs: 20 * SECOND }];
  for (;;) {
    const freeze = oneLoss(dice.ms(2, 9), { kind: "freeze", machines: [dice.pick(NAMES)] });
    for (const episode of dice.shuffle([[freeze], [split(dice)], leaderThenQuorum(dice)])) yield* [calm, episode];
  }
}
