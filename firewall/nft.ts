/** The kernel's side, through the `nft` program. It needs root, or `CAP_NET_ADMIN`. */
import { spawnSync } from "node:child_process";
import { PcxError } from "../proto/failure.ts";
import { MiB } from "../proto/units.ts";
import type { ByRole } from "./record.ts";
import { type Chains, REMOVAL, TABLE } from "./rules.ts";

const MAX_LISTING_BYTES = 256 * MiB;
const MAX_ERROR_LENGTH = 500;

export interface Loaded {
  /** Each chain's rules, in order, by their comments. */
  readonly comments: ReadonlyMap<string, readonly string[]>;
  readonly drops: ByRole;
}

interface Listed {
  readonly table?: { readonly family: string; readonly name: string };
  readonly rule?: { readonly chain: string; readonly comment?: string };
  readonly counter?: { readonly name: string; readonly packets: number };
}

function nft(args: readonly string[], input?: string): string {
  const env = { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" };
  const { status, stdout, stderr, error } = spawnSync("nft", args, {
    input,
    env,
    encoding: "utf8",
    maxBuffer: MAX_LISTING_BYTES,
  });
  if (status === 0) return stdout;
  if ((error as NodeJS.ErrnoException | undefined)?.code === "ENOENT") {
    throw new PcxError("unavailable", "the firewall needs Linux and the nft program; install the nftables package");
  }
  if (/not permitted/.test(stderr)) {
    throw new PcxError("denied", "this user may not read or change firewall rules; run the command as root");
  }
  const cause = (stderr.trim() || String(error?.message)).slice(0, MAX_ERROR_LENGTH);
  throw new PcxError("unavailable", `nft failed, and the rules are as they were: ${cause}`);
}

export function loadRules(script: string): void {
  nft(["--file", "-"], script);
}

export function removeRules(): void {
  loadRules(REMOVAL);
}

export function readRules(): Loaded | undefined {
  const list = (...what: string[]): Listed[] => JSON.parse(nft(["--json", "list", ...what])).nftables;
  if (!list("tables").some(({ table }) => `${table?.family} ${table?.name}` === TABLE)) return undefined;
  const listed = list("table", ...TABLE.split(" "));
  const comments = new Map<string, string[]>();
  for (const { rule } of listed) {
    if (rule) comments.set(rule.chain, [...(comments.get(rule.chain) ?? []), rule.comment ?? "a rule with no comment"]);
  }
  const counters = listed.flatMap(({ counter }) => (counter ? [[counter.name, counter.packets]] : []));
  return { comments, drops: Object.fromEntries(counters) };
}

export function differences(wanted: Chains, loaded: Loaded): string[] {
  return [...new Set([...Object.keys(wanted), ...loaded.comments.keys()])].flatMap((chain) => {
    const should = wanted[chain]?.map(({ comment }) => comment) ?? [];
    const has = loaded.comments.get(chain) ?? [];
    const found = [
      ...should.filter((comment) => !has.includes(comment)).map((comment) => `chain ${chain} lacks "${comment}"`),
      ...has.filter((comment) => !should.includes(comment)).map((comment) => `chain ${chain} also has "${comment}"`),
    ];
    return found.length === 0 && should.join() !== has.join() ? `chain ${chain} is out of order` : found;
  });
}
