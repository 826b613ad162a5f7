/** A version's code, and its difference from the one that serves. */
import { isUtf8 } from "node:buffer";
import { createTwoFilesPatch, FILE_HEADERS_ONLY } from "diff";
import { type PackageFiles, readPackage } from "../../files/module-package.ts";
import { asBuffer } from "../../mesh/format.ts";
import type { Blobs } from "../../mesh/mesh.ts";
import type { Review, VersionDocument } from "../../proto/api/custom-modules.ts";
import type { Documents, Named } from "../../proto/config/documents.ts";
import { PcxError } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { readTrial } from "../core/catalog/custom-entry.ts";
import { customModule, versionsOf, viewOfVersion } from "../core/catalog/custom-versions.ts";

/** Matching lines up costs by the square at worst. Past this, a file is shown as replaced whole. */
const MATCHING_MS = SECOND;
const NOTHING = new Uint8Array();

export async function reviewOf(
  documents: Documents,
  blobs: Blobs,
  named: Named,
  number: number | undefined,
): Promise<Review> {
  const { latest, serving } = customModule(documents, named);
  const versions = versionsOf(documents, named);
  const version = versions.find((each) => each.number === (number ?? latest));
  if (!version)
    throw new PcxError(
      "not_found",
      `module ${named.name} keeps no version number ${number}; \`pcx module show ${named.name}\` lists those it has`,
    );
  // The one that serves is compared with the one that it replaced.
  const base = versions.findLast((each) =>
    version.number === serving ? each.approval && each.number < serving : each.number === serving,
  );
  const files = await filesOf(blobs, version);
  return {
    ...viewOfVersion(documents, version),
    testOutput: (await readTrial(blobs, version.trial)).tests.output,
    files: [...files].map(([path, content]) => {
      const bytes = asBuffer(content);
      return {
        path,
        size: bytes.length,
        ...(isUtf8(bytes) ? { text: bytes.toString() } : { base64: bytes.toString("base64") }),
      };
    }),
    against: base?.number,
    difference: differenceOf(base ? await filesOf(blobs, base) : new Map(), files),
  };
}

async function filesOf(blobs: Blobs, { source }: VersionDocument): Promise<PackageFiles> {
  const packed = await blobs.get(source.custom);
  if (packed) return readPackage(packed);
  throw new PcxError("unavailable", `the package ${source.custom} is not stored; install it again`);
}

export function differenceOf(before: PackageFiles, after: PackageFiles): string {
  const deadline = Date.now() + MATCHING_MS;
  const patches = [...new Set([...before.keys(), ...after.keys()])].sort().map((path) => {
    const [old, now] = [before.get(path), after.get(path)];
    if (old && now && asBuffer(old).equals(now)) return "";
    const [from, to] = [old ? `a/${path}` : "/dev/null", now ? `b/${path}` : "/dev/null"];
    const [oldText, newText] = [old, now].map((content = NOTHING) => readable(path, content));
    if (oldText === undefined || newText === undefined) return `Binary files ${from} and ${to} differ\n`;
    const options = { timeout: Math.max(1, deadline - Date.now()), headerOptions: FILE_HEADERS_ONLY };
    const matched = old && now && createTwoFilesPatch(from, to, oldText, newText, undefined, undefined, options);
    return matched ?? replacement(from, to, oldText, newText);
  });
  return patches.join("");
}

/** Code with a stray byte may still run, so it is never passed over as binary. */
function readable(path: string, content: Uint8Array): string | undefined {
  const isCode = /\.(py|[cm]?[jt]sx?|proto|json)$/i.test(path);
  return isCode || (isUtf8(content) && !content.includes(0)) ? asBuffer(content).toString() : undefined;
}

function replacement(from: string, to: string, oldText: string, newText: string): string {
  const [gone = [], come = []] = [oldText, newText].map((text) => (text ? text.replace(/\n$/, "").split("\n") : []));
  const range = (lines: string[]): string => `${Math.min(1, lines.length)},${lines.length}`;
  const lines = [...gone.map((line) => `-${line}`), ...come.map((line) => `+${line}`)];
  return `--- ${from}\n+++ ${to}\n@@ -${range(gone)} +${range(come)} @@\n${lines.map((line) => `${line}\n`).join("")}`;
}
