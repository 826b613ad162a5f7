import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import type { Logger } from "pino";
import { asBuffer, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, State, Stop } from "../../../mesh/mesh.ts";
import { KeyedMutex } from "../../../mesh/pacing.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { parseJson } from "../../../proto/json.ts";
import { KiB, MiB, SECOND } from "../../../proto/units.ts";
import { hasEnded } from "../../../proto/workflow/api.ts";
import { Admission } from "./admission.ts";
import type { CommandTo, RunCommand } from "./commands.ts";
import type { RunDeps } from "./deps.ts";
import { Execution } from "./execution.ts";
import { everyUnder } from "./history.ts";
import { Journal } from "./journal.ts";
import { resumption } from "./resume.ts";
import { type ShardListener, Shards } from "./shards.ts";
import { isFailure, openKey, shardOf } from "./state.ts";
import { retryTransient, setAlarm } from "./timing.ts";
import { textOfValue } from "./values.ts";

export const MAX_OPEN_RUNS = 200_000;
/** Waiting runs beyond this are kept as a timer alone, and read again when they are needed. */
export const IDLE_BYTES = 64 * MiB;
const EXECUTION_BYTES = 8 * KiB;
const TAKEN_OVER_AT_ONCE = 32;

/** An open run that this host holds. */
interface OpenRun {
  execution?: Execution | undefined;
  /** Set while it is out of memory. */
  stopAlarm?: Stop | undefined;
}

const moving = (id: string): PcxError => new PcxError("unavailable", `${id} is moving to another host; try again`);

/** Drives the runs in this host's shards: it loads them, passes them commands, and evicts idle ones from memory. */
export class Scheduler implements ShardListener {
  readonly shards: Shards;
  readonly #store: State;
  readonly #deps: RunDeps;
  readonly #log: Logger;
  readonly #admission: Admission;
  readonly #byShard = new Map<string, Map<string, OpenRun>>();
  readonly #mutex = new KeyedMutex();
  readonly #idle = new LRUCache<string, OpenRun>({
    maxSize: IDLE_BYTES,
    sizeCalculation: ({ execution }) => Math.min(EXECUTION_BYTES + 2 * (execution?.journal.bytes ?? 0), IDLE_BYTES / 2),
    disposeAfter: (_, id, reason) => reason === "evict" && this.#evict(id),
  });
  #count = 0;
  /** New runs that are being stored, and are not in the count yet. */
  #starting = 0;

  constructor(mesh: Mesh, host: string, deps: RunDeps, log: Logger) {
    this.shards = new Shards(mesh, host, this);
    this.#store = mesh.state;
    this.#deps = deps;
    this.#log = log;
    this.#admission = new Admission(deps, (id) =>
      this.#revive(id, (execution) => execution.status === "pending" && execution.begin()),
    );
  }

  gained(shard: string): void {
    const runs = new Map<string, OpenRun>();
    this.#byShard.set(shard, runs);
    const isWanted = (): boolean => this.#byShard.get(shard) === runs && !this.#deps.isDraining();
    const takeOver = async (): Promise<void> => {
      const ids: string[] = [];
      for await (const { key } of everyUnder(this.#store, { prefix: `open/${shard}/` }, MAX_OPEN_RUNS))
        ids.push(key.split("/")[2] as string);
      if (ids.length > 0) this.#log.info({ runs: ids.length }, "taking over open runs");
      const queue = ids.values();
      const work = async (): Promise<void> => {
        for (const id of queue) if (isWanted()) await this.#revive(id);
      };
      await Promise.all(Array.from({ length: TAKEN_OVER_AT_ONCE }, work));
    };
    // So that the shard does not pass for empty while it is read.
    runs.set("", {});
    void this.#admission
      .whileCounting(() => retryTransient(takeOver, isWanted).catch(() => {}))
      .then(() => runs.delete(""));
  }

  lost(shard: string): void {
    const ids = [...(this.#byShard.get(shard)?.keys() ?? [])].filter(Boolean);
    for (const id of ids) this.#forget(id);
    this.#byShard.delete(shard);
    for (const id of ids) this.#admission.leave(id);
  }

  hasRunsIn(shard: string): boolean {
    return Boolean(this.#byShard.get(shard)?.size);
  }

  handle(body: Uint8Array): Promise<void> {
    return this.execute(parseJson(asBuffer(body).toString()));
  }

  /** Sends a command to the host that drives its run, which may be this one. */
  async route(command: RunCommand): Promise<void> {
    const address = await this.shards.locate(shardOf(command.run));
    await (address === undefined ? this.execute(command) : this.shards.send(address, encodeJson(command)));
  }

  /** Resolves once what it did is on disk. */
  async execute(command: RunCommand): Promise<void> {
    const { journal } = await this.#mutex.take(command.run, async () => {
      this.#requireShard(command.run);
      const execution = await this.#open(command.run);
      if (command.do === "start") return execution ? this.#startAgain(execution, command) : this.#create(command);
      if (!execution) throw new PcxError("not_found", `there is no run ${command.run}`);
      if (command.do === "resume") return this.#resume(execution, command);
      if (command.do === "release") return this.#release(execution);
      await execution.execute(command);
      return execution;
    });
    await journal.flush();
  }

  /** Call when the configuration has changed. */
  reconsider(): void {
    this.#admission.reconsider();
    for (const execution of this.#executions()) execution.recheck();
  }

  /** Lets calls in flight finish, and then hands the shards over. Call once the host is draining. */
  async close(drainMs: number): Promise<void> {
    this.shards.stopTaking();
    const deadline = Date.now() + drainMs;
    while (Date.now() < deadline && this.#executions().some(({ isCalling }) => isCalling)) await sleep(20);
    const storing = Promise.allSettled(this.#executions().map(({ journal }) => journal.flush()));
    await Promise.race([storing, sleep(SECOND, undefined, { ref: false })]);
    for (const shard of this.#byShard.keys()) this.lost(shard);
    await Promise.race([this.shards.release(), sleep(SECOND, undefined, { ref: false })]);
  }

  #executions(): Execution[] {
    return [...this.#byShard.values()].flatMap((runs) =>
      [...runs.values()].flatMap(({ execution }) => execution ?? []),
    );
  }

  #held(id: string): OpenRun | undefined {
    return this.#byShard.get(shardOf(id))?.get(id);
  }

  #requireShard(id: string): void {
    if (!this.shards.holds(shardOf(id))) throw moving(id);
  }

  async #confirmShard(id: string): Promise<void> {
    if (!(await this.shards.confirm(shardOf(id)))) throw moving(id);
  }

  /** Call in the run's turn. */
  async #open(id: string): Promise<Execution | undefined> {
    const held = this.#held(id);
    if (held?.execution) return held.execution;
    const journal = new Journal(this.#store, id);
    return (await journal.catchUp()) ? this.#drive(journal, held === undefined) : undefined;
  }

  async #drive(journal: Journal, inherited: boolean): Promise<Execution> {
    const { id, state } = journal;
    const version = await this.#deps.load(state.head);
    this.#requireShard(id);
    const execution: Execution = new Execution(journal, version, this.#deps, {
      idle: () => this.#idle.set(id, held),
      finished: () => this.#finished(execution),
      broke: (error) => this.#broke(execution, error),
    });
    const held: OpenRun = { execution };
    this.#forget(id, journal);
    this.#byShard.get(shardOf(id))?.set(id, held);
    this.#count++;
    execution.start(inherited);
    this.#admit(execution);
    return execution;
  }

  /** A held run that had begun keeps its place under the workflow's cap. One that had not joins the queue when released. */
  #admit(execution: Execution): void {
    const { status, isHeld, journal } = execution;
    const isPending = status === "pending";
    if (hasEnded(status) || (isHeld && isPending)) return;
    if (this.#admission.enter(journal.state.head, !isPending) && isPending) execution.begin();
  }

  async #release(execution: Execution): Promise<Execution> {
    if (!execution.isHeld) return execution;
    execution.release();
    this.#admit(execution);
    await execution.summarize();
    return execution;
  }

  async #create(command: CommandTo<"start">): Promise<Execution> {
    if (this.#count + this.#starting >= MAX_OPEN_RUNS)
      throw new PcxError("overloaded", `this host holds ${MAX_OPEN_RUNS} open runs; let some end, or add hosts`);
    this.#starting++;
    return this.#launch(await this.#driveNew(command).finally(() => this.#starting--));
  }

  async #driveNew({ run: id, head, inputs, trigger, round }: CommandTo<"start">): Promise<Execution> {
    const journal = new Journal(this.#store, id);
    const keep = (value: typeof inputs, what: string): ReturnType<Journal["values"]["keep"]> =>
      journal.values.keep(value, textOfValue(value, what));
    // A host that was frozen must not begin a call that it will have to abandon as soon as it learns of its loss.
    await Promise.all([this.#store.put("runs", openKey(id), Buffer.of()), this.#confirmShard(id)]);
    const at = Date.now();
    journal.record({ at, head, inputs: await keep(inputs, "the inputs"), trigger: await keep(trigger, "the trigger") });
    if (round) journal.record({ at, run: { status: "pending", round } });
    return this.#drive(journal, false);
  }

  /** The start is a repeat, or comes from a parent that has been resumed. */
  async #startAgain(execution: Execution, { run, round = 0, head }: CommandTo<"start">): Promise<Execution> {
    const { journal, status } = execution;
    const known = journal.state.run.round ?? 0;
    if (round > known && isFailure(status))
      return this.#resume(execution, {
        do: "resume",
        id: `round ${round}`,
        run,
        round,
        outputs: {},
        by: head.parent?.run ?? "",
      });
    if (round > known && status === "cancelled")
      throw new PcxError("cancelled", `the run ${run} was cancelled; give this step's output, or start anew`);
    if (round > known && !hasEnded(status)) journal.record({ at: Date.now(), run: { status, round } });
    if (hasEnded(status)) return round > known ? this.#drive(journal, true) : execution;
    await this.#store.put("runs", openKey(run), Buffer.of());
    return this.#launch(execution);
  }

  async #resume(ended: Execution, command: CommandTo<"resume">): Promise<Execution> {
    const { journal } = ended;
    if (journal.state.resumptions.has(command.id)) return ended;
    const version = await this.#deps.load(journal.state.head);
    const events = await resumption(journal, version, command, this.#deps.retentionMs());
    await this.#store.put("runs", openKey(journal.id), Buffer.of());
    await ended.summarize();
    ended.stop();
    for (const event of events) journal.record(event);
    return this.#launch(await this.#drive(journal, false));
  }

  /** A host that took the shard a moment ago may not have seen this run, and must be sent it. */
  async #launch(execution: Execution): Promise<Execution> {
    const { journal } = execution;
    await journal.flush();
    await Promise.all([this.#confirmShard(journal.id), execution.summarize()]);
    return execution;
  }

  /** Reads a run that is open, and lets it go on. */
  async #revive(id: string, then?: (execution: Execution) => unknown): Promise<void> {
    const isWanted = (): boolean => this.shards.holds(shardOf(id)) && !this.#deps.isDraining();
    const revive = async (): Promise<void> => {
      this.#requireShard(id);
      const execution = await this.#open(id);
      // With no journal, its host was lost as it began, and told nobody that it had.
      if (execution) then?.(execution);
      else await this.#store.delete("runs", openKey(id));
    };
    await retryTransient(() => this.#mutex.take(id, revive), isWanted).catch((error: unknown) => {
      if (isWanted()) this.#log.error({ err: error, run: id }, "a run cannot be read, and stays as it is");
    });
  }

  #finished(execution: Execution): void {
    const { id } = execution.journal;
    const isCurrent = (): boolean => this.#held(id)?.execution === execution;
    this.#admission.leave(id);
    const close = async (): Promise<void> => {
      if (!isCurrent() || execution.isBusy) return;
      await this.#store.delete("runs", openKey(id));
      this.#forget(id, execution.journal);
    };
    retryTransient(() => this.#mutex.take(id, close), isCurrent).catch(() => {});
  }

  /** Another host wrote to the journal, or there is a bug. Either way, what is stored is the truth. */
  #broke({ journal }: Execution, error: unknown): void {
    const { id } = journal;
    if (!hasCode(error, "unavailable"))
      this.#log.error({ err: error, run: id }, "a run was interrupted, and will be read again");
    this.#forget(id);
    void sleep(SECOND, undefined, { ref: false })
      .then(() => this.shards.confirm(shardOf(id)))
      .catch(() => {})
      .then(() => this.#revive(id));
  }

  #evict(id: string): void {
    void this.#mutex.take(id, async () => {
      const held = this.#held(id);
      if (!held?.execution || held.execution.isBusy || this.#idle.has(id) || hasEnded(held.execution.status)) return;
      const wakeAt = held.execution.stop();
      held.execution = undefined;
      if (wakeAt !== undefined) held.stopAlarm = setAlarm(wakeAt, () => this.#revive(id));
    });
  }

  /** Closes the run's journal too, unless it is the one `spared`. */
  #forget(id: string, spared?: Journal): void {
    const held = this.#held(id);
    if (!held) return;
    held.stopAlarm?.();
    held.execution?.stop();
    if (held.execution?.journal !== spared) held.execution?.journal.close();
    this.#byShard.get(shardOf(id))?.delete(id);
    this.#idle.delete(id);
    this.#count--;
  }
}
