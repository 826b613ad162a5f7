import { z } from "zod";
import { type AgentPort, newConversationName } from "../../proto/agent/port.ts";
import { failureOf, hasCode } from "../../proto/failure.ts";
import { Name } from "../../proto/fields.ts";

export const MAX_MEMBERS = 20;
export const MAX_TASKS = 100;
const MAX_QUOTED_LENGTH = 40_000;

export const Members = z.array(Name).min(1, "is empty; name at least one agent").max(MAX_MEMBERS);

interface Task {
  readonly id: string;
  readonly title: string;
  readonly description: string;
  readonly author: string;
  readonly status: string;
  readonly revision: number;
}

export interface TaskOutcome {
  readonly task: string;
  readonly title: string;
  readonly member: string;
  readonly status: string;
  readonly result: string;
  readonly conversation: string;
}

/**
 * Members at work on one board. Every call, task updates included, is made as a member, so the team needs no rights.
 */
export class Team {
  readonly tasks: TaskOutcome[] = [];
  unfinished = false;
  /** One line for each member, for a model to read. */
  readonly roster: string;
  readonly #port: AgentPort;
  readonly #board: string;
  readonly #members: readonly string[];
  #taken = 0;

  /** Fails before any work begins if the sender may not start one of them. */
  static async gather(port: AgentPort, board: string, named: readonly string[]): Promise<Team> {
    const members = await Promise.all([...new Set(named)].map((member) => port.get(member)));
    const lines = members.map(({ name, description }) => `- ${name}${description ? `: ${description}` : ""}`);
    return new Team(
      port,
      board,
      members.map(({ name }) => name),
      lines.join("\n"),
    );
  }

  private constructor(port: AgentPort, board: string, members: readonly string[], roster: string) {
    this.#port = port;
    this.#board = board;
    this.#members = members;
    this.roster = roster;
  }

  /** Members work side by side, each on one task at a time. Resolves with the tasks that this call ended. */
  async work(): Promise<TaskOutcome[]> {
    const before = this.tasks.length;
    for (let ended = -1; ended < this.tasks.length; ) {
      ended = this.tasks.length;
      const open = await Promise.all(this.#members.map((member) => this.#openTasks(member)));
      // Wait for every member before reporting a failure, so that none keeps working after the call ends.
      const rounds = await Promise.allSettled(
        this.#members.map(async (member, at) => {
          for (const task of open[at] ?? []) await this.#do(member, task);
        }),
      );
      for (const round of rounds) if (round.status === "rejected") throw round.reason;
    }
    return this.tasks.slice(before);
  }

  async #openTasks(member: string): Promise<Task[]> {
    const tasks: Task[] = [];
    for (let after: string | undefined = ""; after !== undefined && tasks.length <= MAX_TASKS; ) {
      const query = { board: this.#board, status: "todo", assignee: member, limit: 1000, after };
      const page: { tasks: Task[]; next?: string } = await this.#port.callAs(member, "board.listTasks", query);
      tasks.push(...page.tasks);
      after = page.next;
    }
    return tasks;
  }

  async #do(member: string, task: Task): Promise<void> {
    this.unfinished ||= this.#taken >= MAX_TASKS;
    if (this.unfinished) return;
    this.#taken++;
    const claimed = await this.#move(member, task, "doing");
    if (!claimed) return;
    const conversation = newConversationName();
    const [status, result] = await this.#port.ask({ agent: member, conversation, message: this.#briefOf(task) }).then(
      ({ text }) => ["done", text.trim() || "(no answer)"] as const,
      (error: unknown) => ["blocked", failureOf(error).detail] as const,
    );
    const on = { board: this.#board, task: task.id };
    await this.#port.callAs(member, "board.comment", { ...on, text: result.slice(0, MAX_QUOTED_LENGTH) });
    const { task: now } = await this.#port.callAs<{ task: Task }>(member, "board.getTask", on);
    const ended = (now.status === "doing" && (await this.#move(member, now, status))) || now;
    this.tasks.push({ task: task.id, title: task.title, member, status: ended.status, result, conversation });
  }

  /** Undefined if someone else changed it first. */
  #move(member: string, { id, revision }: Task, status: string): Promise<Task | undefined> {
    const change = { board: this.#board, task: id, status, ifRevision: revision };
    return this.#port.callAs<Task>(member, "board.updateTask", change).catch((error: unknown) => {
      if (hasCode(error, "conflict")) return undefined;
      throw error;
    });
  }

  #briefOf({ id, title, description, author }: Task): string {
    return [
      `Do the task ${id} on the board ${this.#board}, which ${author} added, and answer with its result.`,
      `${title}\n${description}`.slice(0, MAX_QUOTED_LENGTH),
      `To hand work on, add a task with board_addTask and one of these as its assignee. Each has its own tools.`,
      this.roster,
    ].join("\n\n");
  }
}
