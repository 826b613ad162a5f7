import { hash } from "node:crypto";
import pMap from "p-map";
import type { Dependency } from "../../../proto/module/runtimes.ts";
import { isMachineCode, namesInTarball } from "./archives.ts";
import { DENO_LOCK, type NpmPackage, nativeRefusal, parseDenoLock, registryOfPackage } from "./deno-lock.ts";
import { AS_STORED, DOWNLOADS_AT_ONCE, type FetchDeps, hashMismatch } from "./registries.ts";

/** Downloads, checks and stores each package of a `deno.lock`. None of their code runs, install scripts included. */
export async function fetchNpmPackages(lockFile: Uint8Array, fetchDeps: FetchDeps): Promise<Dependency[]> {
  const { packages, mentions } = parseDenoLock(lockFile);
  await fetchDeps.registries.checkMentions(mentions);
  return pMap(packages, (locked) => fetchPackage(locked, fetchDeps), { concurrency: DOWNLOADS_AT_ONCE });
}

async function fetchPackage(
  { sha512, ...locked }: NpmPackage,
  { registries, keep, progress }: FetchDeps,
): Promise<Dependency> {
  const { name, version } = locked;
  const file = `${name.split("/").at(-1)}-${version}.tgz`;
  progress(`downloading ${name} ${version}`);
  const { body } = await registries.get(registryOfPackage(name), `${name}/-/${file}`, `${name} ${version}`, AS_STORED);
  if (hash("sha512", body, "base64") !== sha512) throw hashMismatch(file, DENO_LOCK);
  const names = await namesInTarball(file, body);
  if (names.some((path) => isMachineCode(path) || /^[^/]+\/binding\.gyp$/.test(path))) throw nativeRefusal(name);
  return { ...locked, file, blob: await keep(body) };
}
