import { hash } from "node:crypto";
import pMap from "p-map";
import { PcxError } from "../../../proto/failure.ts";
import type { Dependency, PythonReport } from "../../../proto/module/runtimes.ts";
import { bestWheel } from "../../../proto/module/wheels.ts";
import { isMachineCode, namesInWheel } from "./archives.ts";
import { checkCount } from "./lock-file.ts";
import { isSameVersion } from "./markers.ts";
import { AS_STORED, DOWNLOADS_AT_ONCE, type FetchDeps, hashMismatch } from "./registries.ts";
import { normalName, parseRequirementsLock, REQUIREMENTS_LOCK, type Requirement } from "./requirements-lock.ts";
import { filesInIndex, type IndexedFile } from "./simple-index.ts";

export interface PythonFetchDeps extends FetchDeps {
  /** Of the nodes that may run the module. */
  readonly pythons: readonly PythonReport[];
  readonly pins: ReadonlyMap<string, string>;
}

/** Downloads, checks and stores a wheel of each package for each Python. Nothing is built, and no code runs. */
export async function fetchWheels(lockFile: Uint8Array, fetchDeps: PythonFetchDeps): Promise<Dependency[]> {
  const { packages, mentions } = parseRequirementsLock(lockFile);
  const needed = packages.filter(({ appliesTo }) => fetchDeps.pythons.some(({ markers }) => appliesTo(markers)));
  checkVersions(needed, fetchDeps.pins);
  await fetchDeps.registries.checkMentions(mentions);
  const fetched = await pMap(needed, (each) => fetchRequirement(each, fetchDeps), { concurrency: DOWNLOADS_AT_ONCE });
  const wheels = [...new Map(fetched.flat().map((wheel) => [wheel.file, wheel])).values()];
  checkCount(REQUIREMENTS_LOCK, wheels.length);
  return wheels;
}

function checkVersions(needed: readonly Requirement[], pins: ReadonlyMap<string, string>): void {
  const unpinned = needed.flatMap(({ name, version }) => {
    const pin = pins.get(name);
    if (pin === undefined || isSameVersion(pin, version)) return [];
    return `${name} is a native package, which comes in one version here; lock ${name}==${pin}, not ${version}`;
  });
  if (unpinned.length > 0) throw refusal(unpinned.join("\n"));
  const versions = new Map(needed.map(({ name, version }) => [name, version]));
  const twice = needed.find(({ name, version }) => versions.get(name) !== version);
  if (twice)
    throw refusal(
      `${twice.name} is locked at both ${twice.version} and ${versions.get(twice.name)}; lock one version for every node's Python`,
    );
}

async function fetchRequirement(requirement: Requirement, fetchDeps: PythonFetchDeps): Promise<Dependency[]> {
  const { registries, keep, progress, pins } = fetchDeps;
  const { name, version, hashes } = requirement;
  progress(`downloading ${name} ${version}`);
  const dependencies: Dependency[] = [];
  for (const { file, url } of chooseWheels(requirement, await filesInIndex(registries, name), fetchDeps)) {
    const { body } = await registries.get("pypi", url, file, AS_STORED);
    if (!hashes.has(hash("sha256", body))) throw hashMismatch(file, REQUIREMENTS_LOCK);
    if (!pins.has(name) && namesInWheel(file, body).some(isMachineCode)) throw unlisted(name);
    dependencies.push({ name, version, file, blob: await keep(body) });
  }
  return dependencies;
}

function chooseWheels(
  requirement: Requirement,
  files: readonly IndexedFile[],
  { pythons, pins }: PythonFetchDeps,
): Set<IndexedFile> {
  const { name, version, hashes, appliesTo } = requirement;
  // By the file's own name, so that the hash of another version cannot pass for the pinned one.
  const wheels = files.filter(({ file }) => {
    const [, ofName = "", ofVersion = ""] = /^([\w.]+)-([\w.+!]+)-[\w.-]+\.whl$/.exec(file) ?? [];
    return normalName(ofName) === name && isSameVersion(ofVersion, version);
  });
  if (wheels.length === 0)
    throw refusal(
      `the registry has no wheel of ${name} ${version}, and pcx builds nothing from source; lock a version that has one`,
    );
  const allowed = pins.has(name) ? wheels : wheels.filter(({ file }) => file.endsWith("-none-any.whl"));
  if (allowed.length === 0) throw unlisted(name);
  const locked = allowed.filter(({ sha256 }) => sha256 === undefined || hashes.has(sha256));

  const chosen = pythons
    .filter(({ markers }) => appliesTo(markers))
    .map((python) => {
      const wheel = bestWheel(locked, python);
      if (wheel) return wheel;
      const fitting = bestWheel(allowed, python);
      if (fitting) throw hashMismatch(fitting.file, REQUIREMENTS_LOCK);
      const which = `${python.freeThreaded ? "free-threaded " : ""}Python ${python.version} on ${python.machine}`;
      throw refusal(`${name} ${version} has no wheel for ${which}, which a node runs; use a version that has one`);
    });
  return new Set(chosen);
}

function unlisted(name: string): PcxError {
  return refusal(
    `${name} is a native package that is not on the list; do without it, or have it added to customModules.native`,
  );
}

function refusal(why: string): PcxError {
  return new PcxError("invalid", `${REQUIREMENTS_LOCK}: ${why}`);
}
