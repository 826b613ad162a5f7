/** macOS: a Seatbelt profile for each job. */
import type { Job } from "../sandbox.ts";
import type { Confiner } from "./sandbox.ts";

/** What any program needs to start, with Homebrew's libraries. */
const SYSTEM_CODE = [
  ...["/usr/lib", "/System/Library", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple/usr/lib"],
  ...["/opt/homebrew/Cellar", "/usr/local/Cellar"],
];
const SYSTEM_DATA = ["/usr/share", "/private/var/db/timezone", "/dev/random", "/dev/urandom", "/dev/zero"];
/** Not all of `kern.`, which tells of other processes. */
const KERNEL_FACTS = [
  ...["argmax", "hostname", "maxfilesperproc", "osproductversion", "osrelease"],
  ...["ostype", "osvariant_status", "osversion", "usrstack64", "version"],
];

const ALWAYS = [
  "(version 1)",
  "(deny default)",
  // The default leaves this open, and with it other processes' arguments and environments.
  "(deny process-info*)",
  "(allow process-info* (target self))",
  "(allow signal (target same-sandbox))",
  "(allow file-read-metadata)",
  // The loader opens the root folder.
  '(allow file-read-data (literal "/"))',
  '(allow file-read* file-write-data (literal "/dev/null"))',
  '(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu."))',
  `(allow sysctl-read ${KERNEL_FACTS.map((name) => `(sysctl-name "kern.${name}")`).join(" ")})`,
];

/** Paths go in as parameters, so no name of a folder can be read as part of the profile. */
export function profileFor(job: Job, scratch: string): { profile: string; parameters: Record<string, string> } {
  const parameters: Record<string, string> = {};
  const allow = (operations: string, filter: "literal" | "subpath", paths: readonly string[]): string[] =>
    paths.map((path) => {
      const name = `PATH_${Object.keys(parameters).length}`;
      parameters[name] = path;
      return `(allow ${operations} (${filter} (param "${name}")))`;
    });
  const directories = [...job.directories, { path: scratch, write: !job.readOnly }];
  const writable = directories.flatMap(({ path, write }) => (write ? path : []));
  const rules = [
    ...ALWAYS,
    ...(job.kind === "family" ? ["(allow process-fork)"] : []),
    ...allow("process-exec file-read* file-map-executable", "literal", job.programs),
    ...allow("file-read* file-map-executable", "subpath", [...SYSTEM_CODE, ...job.code]),
    ...allow("file-read*", "subpath", [...SYSTEM_DATA, ...directories.map(({ path }) => path)]),
    ...allow("file-write*", "subpath", writable),
    "(deny file-write-setugid)",
  ];
  return { profile: rules.join("\n"), parameters };
}

export const seatbelt: Confiner = {
  name: "Seatbelt",
  column: "pgid",
  enclose: async (job, scratch, pid) => ({
    entrance: profileFor(job, scratch),
    executable: job.program,
    group: pid,
    close: async () => {},
  }),
};
