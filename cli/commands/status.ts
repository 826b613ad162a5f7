import type { Command } from "commander";
import type { Explanation } from "../../client/index.ts";
import type { Status } from "../../proto/api/admin.ts";
import { hasCode } from "../../proto/failure.ts";
import { SILENT_AFTER_MS } from "../../proto/fleet/presence.ts";
import type { ProcessStatus } from "../../proto/fleet/report.ts";
import type { ExportStatus } from "../../proto/telemetry/export.ts";
import { MiB, SECOND } from "../../proto/units.ts";
import { action, given, hostAction, type Invocation } from "../action.ts";
import { type Output, table } from "../output.ts";

interface ExplainOptions {
  readonly caller?: string;
  readonly method: string;
  readonly model?: string;
  readonly config?: string;
}

export function addStatusCommands(program: Command): void {
  program
    .command("status")
    .description("show every process of the fleet, and how each export stands")
    .action(
      hostAction(async ({ client, output }) => {
        const { processes, upgrade, exports = [] } = await client.status();
        await output.table(processes, {
          NAME: ({ name }) => name,
          TIERS: ({ tiers }) => tiers.join(","),
          VERSION: ({ version }) => version,
          STATUS: statusOf,
          "REQ/S": ({ load }) => Math.round(load.perSecond),
          OPEN: ({ load }) => load.open,
          CPU: ({ load }) => `${Math.round(load.cpu * 100)}%`,
          MEMORY: ({ load }) => `${Math.round(load.rssBytes / MiB)}MB`,
          LAG: ({ lag }) => lag,
          OUTBOX: ({ outbox: { batches, dropped } }) => (dropped > 0 ? `${batches} (${dropped} dropped)` : batches),
          FIREWALL: ({ firewall }) => firewall?.status,
        });
        if (!output.json)
          await output.many(processes, ({ name, warnings }) => warnings.map((warning) => `${name}: ${warning}`));
        if (upgrade && !output.json) await output.one(upgrade, describeUpgrade(upgrade));
        if (exports.length > 0) await showExports(output, exports);
      }),
    );

  program
    .command("explain <url>")
    .description("say whether a URL or a /c/… path is allowed, and why, without connecting")
    .option("--caller <name>", "as this caller (default: whoever asks)")
    .option("-X, --method <method>", "the request's method", "GET")
    .option("--model <name>", "for a call to a model: the one that it would name")
    .option("-c, --config <file>", "where to find dns when no pcx is running (default: pcx.yaml)")
    .action(
      action<ExplainOptions>(async (invocation, url) => {
        const explanation = await explain(invocation, url);
        const { verdict, detail, caller, connection, addresses, rule, proxy } = explanation;
        const facts = Object.entries(
          given({ caller, connection, addresses: addresses?.join(", "), rule, proxy }) ?? {},
        );
        const headline = detail.startsWith(verdict) ? detail : `${verdict}: ${detail}`;
        await invocation.output.one(explanation, [headline, ...table(facts).map((line) => `  ${line}`)]);
        if (verdict === "denied" || verdict === "failed") process.exitCode = 1;
      }),
    );
}

function statusOf({ silentMs, ready }: ProcessStatus): string {
  if (silentMs >= SILENT_AFTER_MS) return `silent for ${Math.round(silentMs / SECOND)}s`;
  return ready ? "ready" : "not ready";
}

function describeUpgrade({ from, to, waitingFor }: NonNullable<Status["upgrade"]>): string {
  return waitingFor.length > 0
    ? `The store is in format ${from}. Format ${to} waits for you to upgrade ${waitingFor.join(", ")}.`
    : `The store is in format ${from}, and every process reads format ${to}. ` +
        "The first change that needs it moves the store, and an older pcx cannot run after that.";
}

async function showExports(output: Output, exports: readonly ExportStatus[]): Promise<void> {
  const nameOf = (feed: ExportStatus): string =>
    (feed.workspace === "default" ? "" : `${feed.workspace}/`) + feed.export;
  if (!output.json) await output.one("", "");
  await output.table(exports, {
    EXPORT: nameOf,
    LOG: ({ log }) => log,
    STATUS: ({ problem }) => (problem ? "failing" : "ok"),
    LAG: ({ lagMs }) => `${Math.floor(lagMs / SECOND)}s`,
    SENT: ({ sent }) => sent,
    GAPS: ({ gaps }) => Object.values(gaps).reduce((sum, { count }) => sum + count, 0),
  });
  if (output.json) return;
  await output.many(exports, (feed) => {
    const { problem, gaps, log } = feed;
    const lines = Object.entries(gaps).map(
      ([cause, { count, at, detail }]) => `gaps (${cause}): ${count}; the last, at ${at}: ${detail}`,
    );
    if (problem) lines.unshift(`failing since ${problem.since}: ${problem.detail}`);
    return lines.map((line) => `${nameOf(feed)} ${log}: ${line}`);
  });
}

async function explain({ options, output }: Invocation<ExplainOptions>, url: string): Promise<Explanation> {
  const { caller, method, model } = options;
  try {
    const { connect } = await import("../connect.ts");
    return await (await connect(options)).explain({ url, caller, method, model });
  } catch (error) {
    if (!hasCode(error, "unavailable") || caller !== undefined || url.startsWith("/") || process.env.PCX_URL)
      throw error;
  }
  output.note("No gateway was reached, so only the address is checked, as this machine resolves it.");
  const [{ explainUrl }, { ConfigFile }] = await Promise.all([
    import("../../gateway/rpc/explain-address.ts"),
    import("../../config-file/config-file.ts"),
  ]);
  return explainUrl(url, ConfigFile.find(options.config)?.settings());
}
