/** The work of that company's people and agents: workflows, a board, a custom module and a conversation. */
import type { Client } from "../../client/index.ts";
import type { TurnReply } from "../../proto/agent/port.ts";
import type { Script } from "../agents.ts";
import { installApproved, typescriptProbe } from "../custom-modules.ts";
import { add, install, runToEnd } from "../workflows.ts";

export const SUPPORT_AGENT = { model: "script/support", tools: ["http.request", "memory.*"], connections: ["*"] };

export const support: Script = ({ results }) => {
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
  return String((await add(owner, { ...refund, steps })).approval);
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
export async function fillOffice(owner: Client): Promise<Record<string, string>> {
  await installApproved(owner, typescriptProbe());
  const change = await owner.modules.install(typescriptProbe({ version: "1.1.0", top: "const RETRIES = 3;" }));
  const question = { agent: "support", message: "What happened to order 81?" };
  return {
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
