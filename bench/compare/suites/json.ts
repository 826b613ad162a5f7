import { randomBytes, randomUUID } from "node:crypto";
import { parseJson, stringifyJson } from "../../../proto/json.ts";
import { judge, percent, printTable, whole } from "../report.ts";
import type { Suite } from "../suite.ts";

/** Turns are short and many, and the cheapest counts, since whatever else the machine does only adds time. */
const TURNS_PER_ROUND = 20;
const CHARACTERS_PER_TURN = 300_000;
const NOISE = 0.05;

const WORDS = "the order was sent to seven people before noon and every one of them replied".split(" ");
const listOf = <T>(length: number, item: () => T): T[] => Array.from({ length }, item);
const below = (limit: number): number => Math.floor(Math.random() * limit);
const words = (count: number): string => listOf(count, () => WORDS[below(WORDS.length)]).join(" ");
const float = (): number => Math.random() / 10 - 0.05;

function row(): object {
  const at = new Date(below(2e12)).toISOString();
  return { id: below(2 ** 53), key: randomUUID(), name: words(2), price: below(1e5) / 100, inStock: true, at };
}

/** The values of each input. Small ones are many, so that the processor cannot learn their branches. */
const ORDINARY: Readonly<Record<string, () => unknown[]>> = {
  "One row": () => listOf(600, row),
  Rows: () => [listOf(650, row)],
  "A chat's messages": () => [listOf(50, () => ({ role: "user", content: `${words(200)}\n"${words(200)}"` }))],
  "A file in base64": () => [{ name: "scan.pdf", content: randomBytes(75_000).toString("base64") }],
  "Floats of 8 digits": () => [listOf(8000, () => Number(float().toPrecision(8)))],
  "Floats of 17 digits": () => [listOf(5000, float)],
};
const LONG_IDS = (): unknown[] => [listOf(650, () => ({ ...row(), id: 2n ** 62n + BigInt(below(2 ** 53)) }))];

interface Result {
  readonly name: string;
  readonly bytes: number;
  readonly nativeMicros: number;
  /** The time of `parseJson` over that of `JSON.parse`, less one. */
  readonly extra: number;
}

/** What keeping every digit costs, in CPU time. */
export const json: Suite = async ({ rounds }) => {
  const ordinary = Object.entries(ORDINARY).map(([name, values]) => measure(name, values(), rounds));
  printTable([...ordinary, measure("Rows with 64-bit ids", LONG_IDS(), rounds)], {
    Input: ({ name }) => name,
    Bytes: ({ bytes }) => whole(bytes),
    "JSON.parse, µs": ({ nativeMicros }) => nativeMicros.toFixed(nativeMicros < 10 ? 2 : 0),
    "parseJson takes more by": ({ extra }) => percent(extra),
  });
  const worst = ordinary.reduce((a, b) => (b.extra > a.extra ? b : a));
  const target = `ordinary JSON is read within ${percent(NOISE)} of JSON.parse's time`;
  judge(target, `up to ${percent(worst.extra)} more (${worst.name})`, worst.extra <= NOISE);
};

function measure(name: string, values: readonly unknown[], rounds: number): Result {
  // Through bytes, as from a socket, so that each is one flat string.
  const texts = values.map((value) => Buffer.from(stringifyJson(value)).toString());
  const characters = texts.reduce((sum, text) => sum + text.length, 0);
  const repeats = Math.ceil(CHARACTERS_PER_TURN / characters);
  const microsOf = (parse: (text: string) => unknown): number => {
    const before = process.cpuUsage();
    for (let repeat = 0; repeat < repeats; repeat++) for (const text of texts) parse(text);
    const { user, system } = process.cpuUsage(before);
    return (user + system) / repeats / texts.length;
  };
  const turn = (): { native: number; exact: number } => ({ native: microsOf(JSON.parse), exact: microsOf(parseJson) });
  const turns = listOf(rounds * TURNS_PER_ROUND, turn);
  const nativeMicros = Math.min(...turns.map(({ native }) => native));
  const extra = Math.min(...turns.map(({ exact }) => exact)) / nativeMicros - 1;
  return { name, bytes: characters / texts.length, nativeMicros, extra };
}
