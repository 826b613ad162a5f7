import type { Command } from "commander";
import type { Client, RunSummary } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import type { Json, JsonObject } from "../../proto/module/json.ts";
import { collect, count, hostAction, readJson } from "../action.ts";
import type { Output } from "../output.ts";

interface RunOptions {
  readonly dry?: boolean;
  readonly input?: string;
  readonly detach?: boolean;
  readonly idempotencyKey?: string;
}

const PAGE = 1000;

export function addRunCommands(program: Command): void {
  program
    .command("run <name>")
    .description("run a workflow, and wait for its end")
    .option("--dry", "make only its reads, and show what else it would send; needs no approval")
    .option("--input <json>", "its inputs; - reads them from standard input")
    .option("--detach", "print the run's id, and do not wait")
    .option("--idempotency-key <key>", "a second start with the same key gives the first run")
    .action(
      hostAction<RunOptions>(async ({ client, options, output, command }, name) => {
        const { dry, input = "{}", detach, idempotencyKey } = options;
        const inputs = (await readJson(input, command)) as JsonObject;
        const run = await client.runs.start(name, { inputs, dry, idempotencyKey });
        if (run.replayed)
          output.note(`That key started ${run.id} before, with the inputs given then. No other run starts.`);
        await (detach ? output.one(run, run.id) : follow(client, output, run.id));
      }),
    );

  const runs = program.command("runs").description("list runs, and act on one");
  runs
    .command("list [workflow]", { isDefault: true })
    .description("list runs, newest first")
    .option("--status <status>", "only those with this status")
    .option("--held", "only those that a restore holds")
    .option("-n, --limit <count>", "only the newest so many", count, 50)
    .action(
      hostAction<{ status?: RunSummary["status"]; held?: boolean; limit: number }>(
        async ({ client, options: { status, held, limit }, output }, workflow) => {
          if (workflow?.startsWith("run_")) return show(client, output, workflow);
          const found: RunSummary[] = [];
          let before: string | undefined;
          do {
            const page = await client.runs.list({
              workflow,
              status,
              held,
              before,
              limit: Math.min(limit - found.length, PAGE),
            });
            found.push(...page.items);
            before = page.next;
          } while (before && found.length < limit);
          await output.table(found, {
            RUN: ({ id }) => id,
            WORKFLOW: ({ workflow, version }) => `${workflow} v${version}`,
            STATUS: ({ status, dry, held }) => (dry || held ? `${status} (${dry ? "dry" : "held"})` : status),
            STARTED: ({ startedAt }) => startedAt,
            BY: ({ startedBy }) => startedBy,
          });
        },
      ),
    );
  runs
    .command("show <id>")
    .description("show a run and its steps")
    .option("--step <step>", "all of one step, item or round: input, output, attempts and log")
    .option("--wait", "follow it to its end, as pcx run does")
    .action(
      hostAction<{ step?: string; wait?: boolean }>(async ({ client, options: { step, wait }, output }, id) => {
        if (step === undefined) return wait ? follow(client, output, id) : show(client, output, id);
        const shown = (await client.runs.get(id, { step })).steps[step];
        return output.one(shown, stringifyJson(shown, 2).split("\n"));
      }),
    );
  runs
    .command("cancel <id>")
    .description("cancel a run, with its calls in flight")
    .action(hostAction(({ client, output }, id) => client.runs.cancel(id).then(() => show(client, output, id))));
  runs
    .command("signal <id> <signal> [json]")
    .description("send a run a signal, with a payload")
    .option("--idempotency-key <key>", "a second signal with the same key is dropped")
    .action(
      hostAction<RunOptions>(
        async ({ client, options: { idempotencyKey }, output, command }, id, signal, json = "null") => {
          await client.runs.signal(id, { signal, payload: await readJson(json, command), idempotencyKey });
          await output.one({ id, signal }, `Sent ${signal} to ${id}.`);
        },
      ),
    );
  runs
    .command("resume <id>")
    .description(
      "go on, with the version that it began with, from the steps that failed or whose outcome is unknown, or release a held run; wait for the end",
    )
    .option(
      "--done <step[=json]>",
      "take this step as done, with this output, and do not send it again; repeatable",
      collect,
    )
    .option("--detach", "do not wait")
    .action(
      hostAction<{ done?: string[]; detach?: boolean }>(
        async ({ client, options: { done = [], detach }, output, command }, id) => {
          const outputs: Record<string, Json> = {};
          for (const [step = "", json = "{}"] of done.map((each) => each.split(/=(.*)/s)))
            outputs[step] = await readJson(json, command);
          await client.runs.resume(id, { outputs });
          await (detach ? show : follow)(client, output, id);
        },
      ),
    );
}

async function show(client: Client, output: Output, id: string): Promise<void> {
  await output.many([await client.runs.get(id)], (await import("../run-view.ts")).describeRun);
}

async function follow(client: Client, output: Output, id: string): Promise<void> {
  const { describeRun, followRun } = await import("../run-view.ts");
  const run = await followRun(client, id, !output.json && process.stdout.isTTY ? process.stdout : undefined);
  await output.many([run], describeRun);
  if (run.status !== "succeeded") process.exitCode = 1;
}
