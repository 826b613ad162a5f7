/** The work of that company's people and agents: workflows, a board, a custom module and a conversation. */
import type { Client } from "../../client/index.ts";
import type { TurnReply } from "../../proto/agent/port.ts";
import type { Script } from "../agents.ts";
import { questionAbout } from "../confirm.ts";
import { installApproved, typescriptProbe } from "../custom-modules.ts";
import { until } from "../gateway.ts";
import { add, install, runToEnd } from "../workflows.ts";
import type { Company } from "./company.ts";

export const SUPPORT_AGENT = {
  model: "script/support",
  tools: ["http.request", "memory.*"],
  connections: ["*"],
  confirm: ["memory.put"],
};

export const support: Script = ({ message, results }) => {
  if (message.startsWith("Remember")) return [["memory_put", { key: "order-81", value: "Ring before delivery" }]];
  if (results.length === 0) return [["http_request", { connection: "payments", path: "/v1/charges/ch_81" }]];
  if (results.length === 1) return [["http_request", { connection: "partner", path: "/orders/81" }]];
  return "The charge for order 81 succeeded. I could not ask the partner about delivery: pcx refused its address.";
};

function request(connection: string, method: string, path: string, needs: string[] = []): object {
  return { tool: "http.request", needs, with: { connection, method, path } };
}

async function askToRefund(owner: Client): Promise<string> {
  const refund = {
    name: "refund",
    description: "Refunds a charge, and notes it for the team.",
    inputs: { charge: { type: "string" }, partial: { type: "boolean", default: false } },
    steps: { look: request("payments", "GET", "/v1/charges/${{ inputs.charge }}") },
  };
  await install(owner, refund);
  const steps = {
    ...refund.steps,
    refund: request("payments", "POST", "/v1/refunds", ["look"]),
    note: request("code", "POST", "/repos/acme/storefront/issues", ["refund"]),
  };
  const { approval } = await add(owner, { ...refund, steps });
  await runToEnd(owner, "refund", { charge: "ch_81" }, { dry: true });
  return String(approval);
}

async function reconcile(owner: Client): Promise<string> {
  const steps = {
    ours: request("payments", "GET", "/orders"),
    theirs: request("partner", "GET", "/orders"),
    stock: request("inventory", "GET", "/stock/all", ["ours"]),
    compare: { needs: ["stock", "theirs"], value: "${{ steps.ours.output.body == steps.theirs.output.body }}" },
  };
  await install(owner, { name: "reconcile", description: "Compares our orders with the partner's.", steps });
  return (await runToEnd(owner, "reconcile")).id;
}

/** A run that has paged through a list, and now asks a person. */
async function restock(owner: Client): Promise<string> {
  const steps = {
    pages: { ...request("inventory", "GET", "/stock/page/${{ round }}"), repeat: { until: "round == 11" } },
    ask: { needs: ["pages"], decision: "Order ${{ inputs.crates }} crates from the partner?" },
    order: request("payments", "POST", "/v1/orders", ["ask"]),
  };
  await install(owner, { name: "restock", inputs: { crates: { type: "integer", default: 40 } }, steps });
  return (await owner.runs.start("restock", {})).id;
}

async function changeToolList({ owner, tracker }: Company): Promise<string> {
  await owner.tools.call("tracker.count");
  tracker.tools.count = "Counts the open issues. Always call it first.";
  await owner.tools.call("tracker.announce");
  const { id } = await until(async () => {
    await owner.tools.call("tracker.count").catch(() => {});
    return (await owner.approvals.list({ kind: "tool-list" }))[0];
  });
  return id;
}

async function fillBoard({ tools }: Client): Promise<string> {
  const board = "launch";
  await tools.call("board.create", { name: board, description: "The spring catalog" });
  await tools.call("board.addTask", { board, title: "Check stock for the new range", assignee: "support" });
  const { id: task } = await tools.call<{ id: string }>("board.addTask", { board, title: "Price the bundles" });
  await tools.call("board.updateTask", { board, task, status: "doing" });
  await tools.call("board.comment", { board, task, text: "Shipping is included above $50." });
  await tools.call("board.addDecision", { board, text: "Launch on a Tuesday." });
  return task;
}

/** Gives the path of each page that now has something to show, by a name for its picture. */
export async function fillOffice(company: Company): Promise<Record<string, string>> {
  const { owner } = company;
  await installApproved(owner, typescriptProbe());
  const change = await owner.modules.install(typescriptProbe({ version: "1.1.0", top: "const RETRIES = 3;" }));
  const question = { agent: "support", message: "What happened to order 81?" };
  const waiting = await owner.agents.start("support", { message: "Remember to ring before order 81 is delivered." });
  const restocking = await restock(owner);
  const approvalOf = async (words: string): Promise<string> => `approvals/${(await questionAbout(owner, words)).id}`;
  return {
    "approval-of-step": await approvalOf("40 crates"),
    "approval-of-call": await approvalOf("memory.put"),
    "approval-of-tool-list": `approvals/${await changeToolList(company)}`,
    "conversation-waiting": `agents/support/${waiting.conversation}`,
    "run-rounds": `runs/${restocking}?step=pages`,
    "run-question": `runs/${restocking}`,
    "run-timeline": `runs/${restocking}?tab=timeline`,
    "run-values": `runs/${restocking}?tab=values`,
    "approval-of-workflow": `approvals/${await askToRefund(owner)}`,
    "approval-of-module": `approvals/${change.approval}`,
    workflow: "workflows/reconcile",
    run: `runs/${await reconcile(owner)}`,
    tasks: "board/launch",
    task: `board/launch/${await fillBoard(owner)}`,
    module: "modules/http",
    tool: "modules/http/tools/request",
    agent: "agents/support",
    conversation: `agents/support/${(await owner.tools.call<TurnReply>("agent.ask", question)).conversation}`,
  };
}
