/** What a program sees of the machine without being granted it. */
import { readdirSync } from "node:fs";
import { hostname } from "node:os";
import { basename, delimiter, dirname, isAbsolute, join, resolve } from "node:path";
import { isProgram, isWithin, trace } from "../paths.ts";
import { GIT_SETTINGS, HOME } from "./plan.ts";

const SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu"];
/** The rest of /etc holds passwords and keys, not all of which are closed to others, and none of them to root. */
const IN_ETC =
  /^(ld[.-].*|alternatives|localtime|timezone|locale\..*|os-release|\w+[-_](release|version)|services|protocols|mime\.types|magic|shells|terminfo|inputrc|bash\.bashrc|bashrc|zsh|vim|nanorc|fonts|manpath\.config|crypto-policies|ca-certificates|java(-.*)?|python\d.*|perl|php|R)$/;
const AUTHORITIES = ["ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/tls/certs", "pki/tls/openssl.cnf"];
/** What lies beside a `bin` and belongs to its programs. */
const BESIDE_BIN = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];

export function systemPaths(): string[] {
  const inEtc = [...readdirSync("/etc").filter((name) => IN_ETC.test(name)), ...AUTHORITIES, "pki/ca-trust"];
  return [...SYSTEM, ...inEtc.map((name) => join("/etc", name))];
}

/** The file that a shell would run. */
export function findProgram(name: string, searchPath: string): string | undefined {
  const candidates = name.includes("/") ? [name] : searchPath.split(delimiter).map((folder) => join(folder, name));
  return candidates.map((path) => resolve(path)).find(isProgram);
}

/** What the folders of `PATH`, and this program, need in order to run. Each comes with the path that led to it. */
export function installedPaths(searchPath: string, program: string | undefined, home: string): [string, string][] {
  const folders = searchPath.split(delimiter).filter(isAbsolute);
  const found = folders.flatMap((folder) => installOf(trace(folder).real, home).map((path) => [path, folder]));
  if (program) {
    const { real } = trace(program);
    const packages = /^.*?\/node_modules(?=\/)/.exec(real)?.[0];
    const install = basename(dirname(real)) === "bin" ? installOf(dirname(real), home) : [real];
    found.push(...(packages ? [packages] : install).map((path) => [path, program]));
  }
  return (found as [string, string][]).filter(([path]) => !isWithin(home, path));
}

function installOf(folder: string, home: string): string[] {
  const prefix = dirname(folder);
  // As pyenv, rbenv and asdf lay out their versions.
  if (basename(folder) === "shims") return [prefix];
  if (basename(folder) !== "bin" || prefix === home) return [folder];
  return [folder, ...BESIDE_BIN.map((name) => join(prefix, name)).filter((path) => trace(path).links.length === 0)];
}

/** Stand-ins for the machine's own. `hosts` gives an address for each name. */
export function etcFiles(user: string, hosts: ReadonlyMap<string, string>): Record<string, string> {
  const [uid, gid] = [process.getuid?.(), process.getgid?.()];
  const names = [["localhost", "127.0.0.1"], ...hosts, [hostname(), "127.0.0.1"]];
  return {
    "/etc/passwd": `${user}:x:${uid}:${gid}::${HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n`,
    "/etc/group": `${user}:x:${gid}:\nnogroup:x:65534:\n`,
    "/etc/hosts": names.map(([name, address]) => `${address} ${name}\n`).join(""),
    "/etc/gitconfig": `[include]\npath = ${GIT_SETTINGS}\n`,
    "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
  };
}
