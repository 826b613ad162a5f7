import type { PythonReport } from "./runtimes.ts";

/** The glibc 2 that each older name stands for. */
const MANYLINUX_ALIASES: Readonly<Record<string, string>> = {
  manylinux1: "manylinux_2_5",
  manylinux2010: "manylinux_2_12",
  manylinux2014: "manylinux_2_17",
};

type Python = Omit<PythonReport, "markers">;

/** Of one package's wheels, the one that is built most nearly for this Python. Undefined if none can run on it. */
export function bestWheel<Wheel extends { readonly file: string }>(
  wheels: readonly Wheel[],
  python: Python,
): Wheel | undefined {
  return wheels
    .map((wheel) => ({ wheel, fit: fitOf(wheel.file, python) }))
    .filter(({ fit }) => fit > 0)
    .sort((a, b) => b.fit - a.fit)[0]?.wheel;
}

/** A name ends in three tags, each of which may list several values with dots between. 0 is no fit. */
function fitOf(file: string, python: Python): number {
  const [, languages = "", abis = "", platforms = ""] = /-([\w.]+)-([\w.]+)-([\w.]+)\.whl$/.exec(file) ?? [];
  const code = Math.max(
    ...languages.split(".").flatMap((language) => abis.split(".").map((abi) => codeFit(language, abi, python))),
  );
  const platform = Math.max(...platforms.split(".").map((each) => platformFit(each, python)));
  return code && platform && code * 1000 + platform;
}

function codeFit(language: string, abi: string, { version, freeThreaded }: Python): number {
  const minor = Number(version.split(".")[1]);
  const [, kind, since] = /^(py|cp)3(\d*)$/.exec(language) ?? [];
  if (!kind || Number(since) > minor) return 0;
  if (abi === "none") return kind === "py" || Number(since) === minor ? 1 : 0;
  if (abi === (freeThreaded ? "abi3t" : "abi3")) return 2;
  return abi === `cp3${minor}${freeThreaded ? "t" : ""}` ? 3 : 0;
}

function platformFit(platform: string, { machine, libc }: Python): number {
  if (platform === "any") return 1;
  const modern = platform.replace(/^manylinux\d+/, (alias) => MANYLINUX_ALIASES[alias] ?? alias);
  const [, family, major, minor, built] = /^(many|musl)linux_(\d+)_(\d+)_(\w+)$/.exec(modern) ?? [];
  const [ownMajor, ownMinor = 0] = libc.version.split(".").map(Number);
  const sameSystem = family === (libc.name === "glibc" ? "many" : "musl") && built === machine;
  return sameSystem && Number(major) === ownMajor && Number(minor) <= ownMinor ? 2 + Number(minor) : 0;
}
