/** Reads `requirements.lock`, as `uv pip compile --generate-hashes` writes it. */
import { messageOf, PcxError } from "../../../proto/failure.ts";
import { checkCount, type Lock, type Mention, quoted, textOfLock } from "./lock-file.ts";
import { type Marker, parseMarker } from "./markers.ts";

export const REQUIREMENTS_LOCK = "requirements.lock";
export const HOW_TO_COMPILE = "`uv pip compile --generate-hashes -o requirements.lock requirements.in`";

const PINNED = /^([a-z\d](?:[\w.-]{0,200}[a-z\d])?) ?(?:\[[\w ,.-]*\])? ?={2,3} ?v?(\d[\w.+!-]{0,127}) ?(?:;(.*))?$/i;
const INDEX_OPTIONS = ["-i", "--index-url", "--extra-index-url"];
/** They ask for nothing that pcx does not do anyway. */
const IDLE_OPTIONS = ["--only-binary", "--prefer-binary", "--require-hashes", "--pre", "--trusted-host"];

export interface Requirement {
  /** As `normalName` gives it. */
  readonly name: string;
  readonly version: string;
  /** The SHA-256 of each file of this version. */
  readonly hashes: ReadonlySet<string>;
  readonly appliesTo: Marker;
}

/** `Pydantic_Core` and `pydantic-core` are one package. */
export function normalName(name: string): string {
  return name.toLowerCase().replace(/[-_.]+/g, "-");
}

export function parseRequirementsLock(bytes: Uint8Array): Lock<Requirement> {
  const packages: Requirement[] = [];
  const mentions: Mention[] = [];
  for (const { number, text } of statementsOf(textOfLock(REQUIREMENTS_LOCK, bytes))) {
    const where = `${REQUIREMENTS_LOCK}, line ${number}`;
    const [, option, value = ""] = /^(--[\w-]+|-\w)[= ]?(.*)$/.exec(text) ?? [];
    try {
      if (option === undefined) packages.push(requirementOf(text));
      else if (INDEX_OPTIONS.includes(option)) mentions.push({ where, registry: "pypi", url: value });
      else if (option === "--hash") throw new Error("this hash belongs to no package; end the line above with \\");
      else if (!IDLE_OPTIONS.includes(option))
        throw new Error(`${option} is not allowed, since packages come only as wheels from the registry; remove it`);
    } catch (error) {
      throw new PcxError("invalid", `${where}: ${messageOf(error)}`);
    }
  }
  checkCount(REQUIREMENTS_LOCK, packages.length);
  return { packages, mentions };
}

/** Lines without their comments, joined where they end in a backslash, with single spaces. */
export function* statementsOf(text: string): Generator<{ number: number; text: string }> {
  let open: { number: number; pieces: string[] } | undefined;
  for (const [index, written] of [...text.split(/\r\n|\r|\n/), ""].entries()) {
    const line = written.replace(/(^|\s)#.*/, "").trim();
    open ??= { number: index + 1, pieces: [] };
    open.pieces.push(line.replace(/\\$/, ""));
    if (line.endsWith("\\")) continue;
    const joined = open.pieces.join(" ").replace(/\s+/g, " ").trim();
    if (joined) yield { number: open.number, text: joined };
    open = undefined;
  }
}

function requirementOf(statement: string): Requirement {
  const [pin = "", ...options] = statement.split(/ (?=--)/);
  if (/[@/\\]|^\.|\.(whl|zip|gz)$/i.test(pin.split(";")[0] as string))
    throw new Error(
      `${quoted(pin)} names a URL or a path, and packages come only from the registry; lock NAME==VERSION`,
    );
  const [, written, version, marker] = PINNED.exec(pin) ?? [];
  if (!written || !version)
    throw new Error(`${quoted(pin)} is not NAME==VERSION; make the file with ${HOW_TO_COMPILE}`);
  const name = normalName(written);
  if (name === "pcx-module") throw new Error("pcx gives the module its bindings; take pcx-module out of the lock file");

  const hashes = options.flatMap((option) => {
    const [, algorithm = "", digest = ""] = /^--hash[= ](\w+):([\da-f]+)$/.exec(option.toLowerCase()) ?? [];
    if (!digest || (algorithm === "sha256" && digest.length !== 64))
      throw new Error(`${quoted(option)} is not --hash=sha256: and 64 digits; make the file with ${HOW_TO_COMPILE}`);
    return algorithm === "sha256" ? [digest] : [];
  });
  if (hashes.length === 0) throw new Error(`${name} has no sha256 hash; make the file with ${HOW_TO_COMPILE}`);
  const appliesTo = marker === undefined ? () => true : parseMarker(marker);
  return { name, version: version.toLowerCase(), hashes: new Set(hashes), appliesTo };
}
