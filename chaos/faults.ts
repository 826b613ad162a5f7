import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../proto/units.ts";
import type { Fleet } from "./fleet/fleet.ts";
import { NAMES, type Name, TIERS, type Tier } from "./fleet/names.ts";
import { congest, INSIDE_ADDRESS, PUBLIC_ADDRESS, partition } from "./fleet/network.ts";
import { HOSTS } from "./fleet/outside.ts";
import type { History, MachineFault, Recovery } from "./history.ts";
import { resumedAt } from "./recovery.ts";
import type { Episode, Fault, Loss } from "./schedule.ts";
import { becomes } from "./waiting.ts";
import { servedAgainAt, startSurge } from "./work/surge.ts";

/** How long a recovery is waited for. The checks have their own, shorter, deadline. */
const PATIENCE_MS = 45 * SECOND;
const SURGE_BEFORE_PAUSE_MS = 600;
/** The check's deadline, and the second of requests that begins there. */
const SURGE_AFTER_PAUSE_MS = 7 * SECOND;

interface Injected {
  readonly words: string;
  readonly lost?: Tier | undefined;
  repair(): unknown;
}

function troubleIn(episode: Episode): string {
  const kinds = episode.flatMap(({ faults, isOneLoss }) => (isOneLoss ? [] : faults.map(({ kind }) => kind)));
  if (kinds.includes("restart")) return "a restart of each tier";
  if (kinds.includes("quorum")) return "a lost quorum";
  return kinds.includes("cut") ? "a partition" : "one or two lost processes";
}

/** Does a schedule's faults to a fleet, and times its recoveries. */
export class Faults {
  readonly #fleet: Fleet;
  readonly #history: History;

  constructor(fleet: Fleet, history: History) {
    this.#fleet = fleet;
    this.#history = history;
  }

  /** One recovery for each stage. */
  async play(episode: Episode): Promise<Recovery[]> {
    const inForce: Injected[] = [];
    const recoveries: Recovery[] = [];
    for (const { faults, holdMs, isOneLoss = false } of episode) {
      const at = Date.now();
      const injected = await Promise.all(faults.map((fault) => this.#inject(fault)));
      const struckAt = Date.now();
      inForce.push(...injected);
      await sleep(holdMs);
      const resumed = isOneLoss && (await this.#callsResume(struckAt));
      const times = resumed && {
        lost: injected[0]?.lost,
        resumedMs: resumed.calls - at,
        writesResumedMs: resumed.writes - at,
      };
      if (faults.length > 0)
        recoveries.push({ faults: injected.map(({ words }) => words).join(", "), at, isOneLoss, ...times });
    }
    const last = recoveries.pop();
    if (!last) return [];
    const repairedAt = Date.now();
    await Promise.all(inForce.map((each) => each.repair()));
    recoveries.push({ ...last, repaired: troubleIn(episode), wholeMs: (await this.untilWhole()) - repairedAt });
    this.#history.recoveries.push(...recoveries);
    return recoveries;
  }

  /** Resolves with the time at which the fleet was whole and tool calls worked, which may be never. */
  async untilWhole(): Promise<number> {
    const from = Date.now();
    if (!(await becomes(() => this.#fleet.isWhole(), PATIENCE_MS))) return Infinity;
    const wholeAt = Date.now();
    const { calls, writes } = await this.#callsResume(from);
    return Math.max(wholeAt, calls, writes);
  }

  /** Through every host that is not itself lost. */
  async #callsResume(since: number): Promise<{ calls: number; writes: number }> {
    const history = this.#history;
    let resumed = { calls: Infinity, writes: Infinity };
    await becomes(() => {
      const now = { from: Date.now(), to: Date.now() };
      const hosts: Name[] = TIERS.host.filter(
        (host) => !history.was(host, "down", now) && !history.was(host, "cut", now),
      );
      const rounds = history.rounds.filter(({ host, from }) => from >= since && hosts.includes(host));
      const at = (writes: boolean): number => {
        const ofKind = rounds.filter((round) => round.writes === writes);
        return resumedAt(ofKind, now.to) ?? Infinity;
      };
      resumed = { calls: at(false), writes: at(true) };
      return Math.max(resumed.calls, resumed.writes) < Infinity;
    }, PATIENCE_MS);
    return resumed;
  }

  async #inject(fault: Fault): Promise<Injected> {
    const fleet = this.#fleet;
    switch (fault.kind) {
      case "kill":
      case "freeze":
      case "cut":
        return this.#lose(fault.kind, fault.machines);
      case "leader": {
        const { words, repair } = await this.#lose("kill", [await fleet.leaderOf(fault.stream)]);
        return { words: `${words} (leads ${fault.stream})`, lost: "nats", repair };
      }
      case "quorum": {
        const next = TIERS.nats.find((name) => fleet.machines[name].pid !== undefined) as Name;
        const { words, repair } = await this.#lose(fault.by, [next]);
        return { words: `${words} (no quorum)`, repair };
      }
      case "fill": {
        const { machine } = fault;
        const repair = await this.#afflict([machine], "full", () => fleet.machines[machine].fillDisk());
        return { words: `fill the disk of ${machine}`, repair };
      }
      case "starve": {
        const starving = fault.machines.map((name) =>
          this.#afflict([name], "starved", () => fleet.machines[name].starve()),
        );
        const repairs = await Promise.all(starving);
        const words = `no descriptors for ${fault.machines.join(" + ")}`;
        return { words, repair: () => Promise.all(repairs.map((repair) => repair())) };
      }
      case "pause":
        return this.#pause(fault);
      case "slow": {
        const repair = await this.#afflict(NAMES, "slow", () => congest(Object.values(fleet.machines)));
        return { words: "slow the network", repair };
      }
      case "flip": {
        const { dns } = fleet.outside;
        dns.set(HOSTS.shifty, fault.answers === "mixed" ? [PUBLIC_ADDRESS, INSIDE_ADDRESS] : [INSIDE_ADDRESS]);
        return { words: `flip DNS to ${fault.answers}`, repair: () => dns.set(HOSTS.shifty, [PUBLIC_ADDRESS]) };
      }
      case "restart":
        for (const name of TIERS[fault.tier]) {
          const startAgain = await this.#stop(name, "SIGTERM");
          await startAgain();
          await becomes(() => fleet.isWhole(), PATIENCE_MS);
        }
        return { words: `restart each ${fault.tier} in turn`, repair: () => {} };
    }
  }

  async #lose(how: Loss, names: readonly Name[]): Promise<Injected> {
    const words = `${how} ${names.join(" + ")}`;
    const lost = names[0]?.split("-")[0] as Tier;
    if (how === "cut") return { words, lost, repair: await this.#afflict(names, "cut", () => partition(names)) };
    const losing = names.map((name) =>
      how === "kill"
        ? this.#stop(name, "SIGKILL")
        : this.#afflict([name], "down", () => this.#fleet.machines[name].freeze()),
    );
    const repairs = await Promise.all(losing);
    return { words, lost, repair: () => Promise.all(repairs.map((repair) => repair())) };
  }

  async #pause({ gateway, ms, perSecond }: Fault & { kind: "pause" }): Promise<Injected> {
    const { sent, stop } = startSurge(this.#fleet, gateway, perSecond);
    await sleep(SURGE_BEFORE_PAUSE_MS);
    const thaw = await this.#afflict([gateway], "down", () => this.#fleet.machines[gateway].freeze());
    await sleep(ms);
    await thaw();
    const thawedAt = Date.now();
    await becomes(() => servedAgainAt(sent, thawedAt, perSecond) !== undefined, SURGE_AFTER_PAUSE_MS);
    stop();
    const servedAgainMs = (servedAgainAt(sent, thawedAt, perSecond) ?? Infinity) - thawedAt;
    this.#history.pauses.push({ gateway, requests: sent.length, servedAgainMs });
    return { words: `pause ${gateway} under TLS load`, repair: () => {} };
  }

  #stop(name: Name, signal: "SIGTERM" | "SIGKILL"): Promise<() => Promise<void>> {
    const machine = this.#fleet.machines[name];
    return this.#afflict([name], "down", async () => {
      await machine.stop(signal);
      return () => machine.start();
    });
  }

  /** The history has the affliction from before it strikes until after it is undone. */
  async #afflict(
    names: readonly Name[],
    state: MachineFault["state"],
    strike: () => (() => unknown) | Promise<() => unknown>,
  ): Promise<() => Promise<void>> {
    const endings = names.map((name) => this.#history.afflict(name, state));
    const undo = await strike();
    return async () => {
      await undo();
      for (const end of endings) end();
    };
  }
}
