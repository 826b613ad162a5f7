import { existsSync } from "node:fs";
import { join } from "node:path";
import { HEADERS, startPcx } from "../../pcx.ts";
import { requireWholeLog } from "../gateways.ts";
import { isolated } from "../isolated.ts";
import { freePort, isListening, TOOLS } from "../machine.ts";
import { chat, startProvider } from "../provider.ts";
import { cannotJudge, judge, median, spread } from "../report.ts";
import { costRatios, printStandings, race, type Standing } from "../rounds.ts";
import type { Suite } from "../suite.ts";

const PORTKEY = join(TOOLS, "portkey/node_modules/@portkey-ai/gateway/build/start-server.js");
const TARGET = "less CPU per chat call than Portkey's gateway";

/** `/v1/chat/completions`, beside Portkey's gateway. That has no token to check, no budget and no log on disk. */
export const portkey = isolated(import.meta.url);

export const inside: Suite = async (setting) => {
  const { stage, core } = setting;
  if (!existsSync(PORTKEY)) return cannotJudge(TARGET, "Run bash bench/compare/get-tools.sh portkey.");
  const { url, key, ca, config } = await startProvider(stage);
  const pcx = await startPcx(stage, { name: "pcx", args: ["up"], config, core });
  const port = await freePort();
  const env = ["env", `NODE_EXTRA_CA_CERTS=${ca}`, "NODE_ENV=production"];
  const peer = stage.start([...env, process.execPath, PORTKEY, `--port=${port}`, "--headless"], core);
  await peer.until(() => isListening(port));

  const route = { authorization: `Bearer ${key}`, "x-portkey-provider": "openai", "x-portkey-custom-host": url };
  const contenders = [
    chat("pcx", pcx.pid, `${pcx.gateway}/v1`, HEADERS, { model: "ai/small" }),
    chat("Portkey", peer.pid, `http://127.0.0.1:${port}/v1`, route, { model: "small" }),
  ];
  const standings = await race(contenders, setting);
  requireWholeLog(stage, pcx);
  printStandings(standings);
  const share = costRatios(...(standings as [Standing, Standing]));
  judge(TARGET, `${spread(share)} times as much`, median(share) < 1);
};
