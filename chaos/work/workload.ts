import { hash, randomBytes } from "node:crypto";
import type { Approval } from "../../client/index.ts";
import { messageOf } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { CHAT_PORT } from "../fleet/chat.ts";
import type { Fleet } from "../fleet/fleet.ts";
import { type Name, TIERS } from "../fleet/names.ts";
import { HOSTS } from "../fleet/outside.ts";
import type { History, Round } from "../history.ts";
import { ERRAND, effectPath, UNAPPROVED, WORKFLOWS } from "./errand.ts";
import { BANK, decidePayments, sendPayment } from "./payments.ts";
import { rotateIfDue, useRotatingKey } from "./rotation.ts";
import { SLOTS, slotAfter } from "./slots.ts";
import { CHAT, talk } from "./streams.ts";
import { sendTraffic } from "./traffic.ts";
import { SECURE, useTunnel } from "./tunnels.ts";

/** How often each host or gateway is given each kind of work, whether or not it has answered the last. */
const EVERY_MS = {
  round: 500,
  refusal: 500,
  refusalWhileFull: 20,
  change: 3 * SECOND,
  run: 3 * SECOND,
  decision: 2 * SECOND,
  payment: 3 * SECOND,
  tunnel: SECOND,
  stream: 2 * SECOND,
  keyed: 500,
  rotation: 700,
};
const PATH_BYTES = 1000;
const RUSHED_ROUNDS_AT_ONCE = 16;

/** All that users do to the fleet. It writes down what they were told, and judges nothing. */
export class Workload {
  readonly #fleet: Fleet;
  readonly #history: History;
  readonly #open = new Set<Promise<unknown>>();
  readonly #deciding = new Set<Name>();
  readonly #timers: NodeJS.Timeout[] = [];
  #stopping = new AbortController();
  #ca = "";
  #count = 0;
  #changes = SLOTS;

  constructor(fleet: Fleet, history: History) {
    this.#fleet = fleet;
    this.#history = history;
  }

  /** Makes the connections and workflows. */
  async prepare(): Promise<void> {
    const { secret, outside } = this.#fleet;
    const { ca, connections, workflows, approvals } = this.#fleet.client("host-1");
    const auth = { type: "bearer", token: secret } as const;
    this.#ca = (await ca.get()).certificate;
    for (const [name, port] of Object.entries({ [SECURE]: 443, [CHAT]: CHAT_PORT }))
      await connections.create({ name, url: `https://${HOSTS.secure}:${port}`, auth, tls: { ca: outside.ca } });
    for (const [name, host] of Object.entries({ api: HOSTS.steady, inside: HOSTS.inside, shifty: HOSTS.shifty }))
      await connections.create({ name, url: `http://${host}`, auth });
    await connections.create({ name: BANK, url: `http://${HOSTS.steady}`, confirm: ["POST /payments"] });
    for (let slot = 0; slot < SLOTS; slot++) await connections.create(slotAfter(slot, secret));
    for (const workflow of WORKFLOWS) {
      const { approval } = await workflows.add({ source: JSON.stringify(workflow) });
      if (workflow.name === ERRAND) await approvals.approve(approval as string);
    }
  }

  start(): void {
    this.#stopping = new AbortController();
    for (const gateway of TIERS.gateway) {
      this.#open.add(sendTraffic(this.#fleet, this.#history, gateway, this.#stopping.signal));
      this.#every(EVERY_MS.tunnel, () => this.#attempt("tunnels", gateway, useTunnel(this.#fleet, gateway, this.#ca)));
      this.#every(EVERY_MS.stream, () => this.#attempt("streams", gateway, talk(this.#fleet, gateway)));
      this.#every(EVERY_MS.keyed, () => this.#attempt("keyed", gateway, useRotatingKey(this.#fleet, gateway)));
      this.#every(EVERY_MS.refusal, () => this.#provokeRefusal(gateway));
      this.#every(EVERY_MS.refusalWhileFull, async () => {
        // An outbox has some pages to spare, and meets a full disk only once those are used.
        if (this.#history.was(gateway, "full", { from: Date.now(), to: Date.now() }))
          await this.#provokeRefusal(gateway);
      });
    }
    this.#every(EVERY_MS.rotation, async () => rotateIfDue(this.#fleet.outside.vault));
    this.#every(EVERY_MS.payment, () => sendPayment(this.#fleet, this.#history, `payment ${this.#count++}`));
    for (const host of TIERS.host) {
      this.#every(EVERY_MS.decision, () => decidePayments(this.#fleet.client(host), this.#history));
      this.#every(EVERY_MS.round, () => this.#callTools(host));
      this.#every(EVERY_MS.change, () => this.#change(host));
      this.#every(EVERY_MS.run, () => this.#startRun(host));
      this.#every(EVERY_MS.decision, () => this.decide(host));
    }
  }

  /** Adds tool calls and runs, each begun as soon as the last is answered. */
  async rush(ms: number): Promise<void> {
    const endsAt = Date.now() + ms;
    const repeat = async (work: () => Promise<void>): Promise<void> => {
      while (Date.now() < endsAt) await work();
    };
    const rushing = TIERS.host.flatMap((host) => [
      ...Array.from({ length: RUSHED_ROUNDS_AT_ONCE }, () => repeat(() => this.#callTools(host))),
      repeat(() => this.#startRun(host).then(() => this.decide(host))),
    ]);
    await Promise.all(rushing);
  }

  /** Resolves once nothing is in flight. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    for (const timer of this.#timers.splice(0)) clearInterval(timer);
    await Promise.all(this.#open);
  }

  /** Answers every question that waits. Both hosts are asked, so they race to give the same answer. */
  async decide(host: Name): Promise<void> {
    const { approvals, runs } = this.#fleet.client(host);
    const history = this.#history;
    async function answer({ id, asks }: Approval): Promise<void> {
      const run = asks[0]?.text as string;
      for (const [step, { status, output }] of Object.entries((await runs.get(run)).steps))
        if (status === "succeeded") history.results.push({ run, step, output });
      const approved = hash("sha256", run) < "a";
      if (approved) history.approvals[run] ??= Date.now();
      await (approved ? approvals.approve(id) : approvals.reject(id));
      history.decisions.push({ run, approved });
    }
    if (this.#deciding.has(host)) return;
    this.#deciding.add(host);
    try {
      await Promise.allSettled((await approvals.list({ kind: "step" })).map(answer));
    } finally {
      this.#deciding.delete(host);
    }
  }

  async #callTools(host: Name): Promise<void> {
    const { tools } = this.#fleet.client(host, "shop");
    const key = String(this.#count++);
    const remember = tools.call("memory.put", { key, value: key }).then(() => this.#history.memories.push(key));
    await Promise.all([
      this.#timeRound({ host, writes: true }, [remember]),
      this.#timeRound({ host, writes: false }, [
        tools.call("http.request", { connection: "api", method: "POST", path: effectPath("call", key) }),
        tools.call("courier.send", { path: effectPath("parcel", key) }),
      ]),
    ]);
  }

  async #timeRound(kind: Pick<Round, "host" | "writes">, calls: readonly Promise<unknown>[]): Promise<void> {
    const round: Round = { ...kind, from: Date.now(), to: Infinity };
    this.#history.rounds.push(round);
    const outcomes = await Promise.allSettled(calls);
    round.failure = outcomes.flatMap((each) => (each.status === "rejected" ? messageOf(each.reason) : []))[0];
    round.to = Date.now();
  }

  async #attempt(kind: keyof History["attempts"], gateway: Name, work: Promise<void>): Promise<void> {
    const from = Date.now();
    const failure = await work.then(() => undefined, messageOf);
    this.#history.attempts[kind].push({ gateway, from, to: Date.now(), failure });
  }

  async #provokeRefusal(gateway: Name): Promise<void> {
    const from = Date.now();
    const path = randomBytes(PATH_BYTES).toString("hex");
    const ask = async (connection: string): Promise<void> => {
      const { status, headers } = await this.#fleet.get(gateway, `/c/${connection}/${path}`);
      const requestId = String(headers.get("pcx-request-id"));
      if (status === 403) this.#history.refusals.push({ gateway, requestId, from, to: Date.now() });
    };
    await Promise.allSettled([ask("inside"), ask("shifty")]);
  }

  async #change(host: Name): Promise<void> {
    const change = this.#changes++;
    const { name, url, auth } = slotAfter(change, this.#fleet.secret);
    await this.#fleet.client(host).connections.update(name, { url, auth });
    this.#history.changes.push(change);
  }

  async #startRun(host: Name): Promise<void> {
    const { runs } = this.#fleet.client(host);
    await Promise.allSettled([
      runs.start(ERRAND).then(({ id }) => this.#history.runs.push(id)),
      runs.start(UNAPPROVED),
    ]);
  }

  /** Under faults anything may fail, and what was not acknowledged was not promised. */
  #every(ms: number, work: () => Promise<void>): void {
    const timer = setInterval(() => {
      const working = work()
        .catch(() => {})
        .finally(() => this.#open.delete(working));
      this.#open.add(working);
    }, ms);
    this.#timers.push(timer);
  }
}
