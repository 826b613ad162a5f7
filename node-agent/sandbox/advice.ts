/** A program reports a refusal by the sandbox as the system's own error, which names neither the sandbox nor a grant. */
import { KiB } from "../../proto/units.ts";

/** As Node, Python, Go and shells put it. Python names no file when it is the fork that failed. */
const PROCESS =
  /\b(spawn|exec)\w{0,8} .{0,200}\b(ENOENT|EPERM|EACCES)|_execute_child|\[Errno 2\] No such file or directory$|fork\/exec|executable file not found|command not found|can(not|'t) fork/im;
/** With or without a network grant, there is no resolver and no route, and the relay refuses other hosts. */
const NETWORK =
  /getaddrinfo|\b(ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b|name resolution|name or service not known|network is unreachable|(connect|listen) EPERM|(proxy|tunnel).{0,80}\b403\b/i;
/** With a network grant, these more often mean that the other side is down. */
const NO_NETWORK =
  /fetch failed|connect(ion)? ?(error|issue|fail|attempt)|(not|to) connect|urlopen error|dial (tcp|udp)/i;
const FILES = /\bEACCES\b|\[Errno 13\]|os error 13|\/[^\s/]{0,255}: permission denied/i;

export const NETWORK_ADVICE =
  "pcx's sandbox likely refused a connection; name the host under the module's grants.network, and have the module use HTTPS_PROXY";

/** An error may hold a whole page, and the patterns must not be run over all that. */
const READ_CHARACTERS = 16 * KiB;

/** What to add to an error with this text, if the sandbox is its likely cause. It quotes nothing of the text. */
export function sandboxAdvice(error: string, hasNetwork: boolean): string | undefined {
  const text = error.slice(-READ_CHARACTERS);
  if (PROCESS.test(text))
    return "pcx's sandbox likely refused to start a program; name it under the module's grants.processes";
  if (NETWORK.test(text) || (!hasNetwork && NO_NETWORK.test(text))) return NETWORK_ADVICE;
  if (FILES.test(text))
    return "pcx's sandbox likely refused a file; name its folder under the module's grants.files, with write: true to change it";
  return undefined;
}

export function withAdvice(detail: string, advice: string | undefined): string {
  return advice ? `${detail} (${advice})` : detail;
}
