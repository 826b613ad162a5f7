import { lookup } from "node:dns/promises";
import { type Address, parseAddresses } from "./address.ts";
import { descriptorShortage } from "./descriptors.ts";
import { createNameServers, isAbsence, type NameServers } from "./name-servers.ts";
import { followFile, parseSearchRules, type SearchRules } from "./system-files.ts";

// How long one family's addresses wait for the other's. IPv4 gets longer, as many machines have nothing else.
const WAIT_FOR_IPV6_MS = 300;
const WAIT_FOR_IPV4_MS = 2000;
const PARTIAL_ANSWER_TTL_MS = 5000;
const NO_SUCH_NAME_TTL_MS = 1000;
// getaddrinfo does not tell the TTL.
const SYSTEM_TTL_MS = 5000;

/** No addresses means that the name is known to have none. A lookup that could not tell rejects. */
interface Answer {
  readonly addresses: readonly Address[];
  readonly ttlMs: number;
}

export interface Lookup {
  /** A name that ends in a dot is not tried in the search domains. */
  ask(name: string): Promise<Answer>;
  cancel(): void;
}

const NO_SUCH_NAME: Answer = { addresses: [], ttlMs: NO_SUCH_NAME_TTL_MS };

export function systemLookup(): Lookup {
  return {
    ask: (name) =>
      lookup(name, { all: true }).then(
        (found) => ({ addresses: parseAddresses(found.map(({ address }) => address)), ttlMs: SYSTEM_TTL_MS }),
        // With no descriptor, getaddrinfo may say that the name does not exist.
        (error) => (isAbsence(error) && !descriptorShortage() ? NO_SUCH_NAME : Promise.reject(error)),
      ),
    cancel: () => {},
  };
}

/** Asks `servers`, or if there are none the machine's, with the search domains of `resolvConf`. */
export function dnsLookup(servers: readonly string[], resolvConf: string | undefined): Lookup {
  // A Resolver reads the machine's servers only when it is made, so each edit of the file gets a new one.
  const configure = (text: string): { nameServers: NameServers; rules: SearchRules } => ({
    nameServers: createNameServers(servers),
    rules: parseSearchRules(text),
  });
  let current = configure("");
  const latest = resolvConf === undefined ? () => current : followFile(resolvConf, configure);

  return {
    async ask(name) {
      current = latest();
      const { nameServers, rules } = current;
      // A failure ends the search: going on could give the name to a different host than it usually means.
      for (const candidate of candidates(name, rules)) {
        const answer = await askBothFamilies(nameServers, candidate);
        if (answer.addresses.length > 0) return answer;
      }
      return NO_SUCH_NAME;
    },
    cancel: () => current.nameServers.cancel(),
  };
}

function candidates(name: string, { domains, ndots }: SearchRules): string[] {
  if (name.endsWith(".")) return [name];
  const searched = domains.map((domain) => `${name}.${domain}`);
  return name.split(".").length > ndots ? [name, ...searched] : [...searched, name];
}

async function askBothFamilies(nameServers: NameServers, name: string): Promise<Answer> {
  const records: { address: string; ttl: number }[] = [];
  const failures: unknown[] = [];
  let answered = 0;
  const timers: NodeJS.Timeout[] = [];

  await new Promise<void>((done) => {
    const collect = async (query: Promise<typeof records>, waitForOtherMs: number): Promise<void> => {
      try {
        records.push(...(await query));
        answered++;
        if (records.length > 0) timers.push(setTimeout(done, waitForOtherMs).unref());
      } catch (error) {
        if (isAbsence(error)) answered++;
        else failures.push(error);
      }
      if (answered + failures.length === 2) done();
    };
    void collect(nameServers.query(name, 4), WAIT_FOR_IPV6_MS);
    void collect(nameServers.query(name, 6), WAIT_FOR_IPV4_MS);
  });
  timers.forEach(clearTimeout);

  if (records.length === 0 && failures.length > 0) throw failures[0];
  // Going on with one family is safe: an address that we did not hear of is never dialled.
  const ttlMs = Math.min(answered === 2 ? Infinity : PARTIAL_ANSWER_TTL_MS, ...records.map(({ ttl }) => ttl * 1000));
  return { addresses: parseAddresses(records.map(({ address }) => address)), ttlMs };
}
