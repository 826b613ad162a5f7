/** The inputs of workflows and agents. */
import { dump } from "js-yaml";
import type { Client } from "../../../client/index.ts";
import { KiB } from "../../../proto/units.ts";
import { expectSame, type Input, type Job, times } from "./input.ts";
import { ORDERS_A_KB } from "./servers.ts";

/** Each step adds one to the step before. */
function chainOf(length: number, first = 1): object {
  return Object.fromEntries(
    times(length, (at) => [`s${at}`, { value: at ? `\${{ steps.s${at - 1}.output + 1 }}` : first }]),
  );
}

export async function install(owner: Client, name: string, steps: object, result: string): Promise<void> {
  const source = dump({ name, steps, outputs: { result: `\${{ ${result} }}` } }, { noRefs: true });
  const { approval } = await owner.workflows.add({ source });
  if (approval) await owner.approvals.approve(approval);
}

export async function runs(owner: Client, steps: object, result: string, expected: number): Promise<Job> {
  await install(owner, "sized", steps, result);
  return async () => {
    const run = await owner.runs.wait((await owner.runs.start("sized")).id);
    expectSame(JSON.stringify(run.error ?? run.outputs), JSON.stringify({ result: expected }));
  };
}

export const WORKFLOWS: readonly Input[] = [
  {
    title: "A workflow's file, checked and added",
    usual: 200,
    unit: "steps",
    prepare:
      ({ owner }, size) =>
      (round) =>
        install(owner, "sized", chainOf(size, round), "steps.s0.output"),
  },
  {
    title: "A run of steps in a row",
    usual: 200,
    unit: "steps",
    prepare: ({ owner }, size) => runs(owner, chainOf(size), `steps.s${size - 1}.output`, size),
  },
  {
    title: "A run of calls side by side, then joined",
    usual: 200,
    unit: "steps",
    prepare({ owner }, size) {
      const calls = Object.fromEntries(times(size, (at) => [`s${at}`, { tool: "memory.get", with: { key: `${at}` } }]));
      return runs(owner, { ...calls, last: { needs: Object.keys(calls), value: 1 } }, "steps.last.output", 1);
    },
  },
  {
    title: "A `forEach` over a step's output",
    usual: 500,
    unit: "items",
    prepare({ owner }, size) {
      const list = { value: `\${{ range(${size}) }}` };
      const each = { forEach: "steps.list.output", value: `\${{ steps.list.output[item] + 1 }}` };
      return runs(owner, { list, each }, "size(steps.each.output)", size);
    },
  },
  {
    title: "A step's output, fetched and filtered",
    usual: 500,
    unit: "KB of JSON",
    prepare({ owner }, size) {
      const orders = { tool: "http.request", with: { connection: "api", path: `/orders/${size}` } };
      return runs(owner, { orders }, "size(steps.orders.output.body.filter(o, o.state == 'paid'))", size * ORDERS_A_KB);
    },
  },
  {
    title: "A conversation's next turn",
    usual: 10,
    unit: "turns of 20 KB",
    async prepare({ owner }, size) {
      const message = { agent: "talker", conversation: `of-${size}`, message: "So? ".repeat(5 * KiB) };
      for (let turn = 0; turn < size; turn++) await owner.tools.call("agent.ask", message);
      return () => owner.tools.call("agent.ask", { ...message, message: "And now?" });
    },
  },
];
