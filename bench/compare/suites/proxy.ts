import { writeFileSync } from "node:fs";
import { MiB } from "../../../proto/units.ts";
import { barChart } from "../chart.ts";
import { requireWholeLog, startProxying } from "../gateways.ts";
import { BARE, FASTIFY, startPeers } from "../peers.ts";
import { cannotJudge, judge, median, printTable, spread, whole } from "../report.ts";
import { costRatios, printStandings, race, type Standing } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const MOST_TIMES_THE_CPU_OF = { nginx: 2, [FASTIFY]: 0.4 };
const MAX_RSS_MB = 200;

/** pcx beside other proxies, before the same TLS upstream. */
export const proxy: Suite = async (setting) => {
  const { stage, chart } = setting;
  const { upstream, up, pcx } = await startProxying(setting);
  const peers = await startPeers(setting, upstream, [BARE, "nginx", FASTIFY, "HAProxy"]);
  const standings = await race([pcx, ...peers], setting, wrkDriver(stage));
  requireWholeLog(stage, up);
  printStandings(standings);

  const [ours, ...others] = standings as [Standing, ...Standing[]];
  const floor = others[0] as Standing;
  printTable(others, {
    "CPU per request": ({ name }) => name,
    "pcx over it": (other) => spread(costRatios(ours, other)),
    [`${BARE} over it`]: (other) => (other === floor ? "" : spread(costRatios(floor, other))),
  });
  for (const [name, most] of Object.entries(MOST_TIMES_THE_CPU_OF)) {
    const target = `CPU per request at most ${most} times that of ${name}`;
    const other = others.find((some) => some.name === name);
    if (other) judge(target, spread(costRatios(ours, other)), median(costRatios(ours, other)) <= most);
    else cannotJudge(target, "It is not installed.");
  }
  const rssMb = ours.peakRssBytes / MiB;
  judge(`under ${MAX_RSS_MB} MB`, `${whole(rssMb)} MB at the peak`, rssMb < MAX_RSS_MB);

  const bars = standings.map(({ name, rounds }) => ({ name, values: rounds.map((round) => round.cpuMicroseconds) }));
  if (chart) writeFileSync(chart, barChart("CPU µs per request: 1 KB of JSON from a TLS upstream", bars));
};
