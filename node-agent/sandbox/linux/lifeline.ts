import { closeSync, constants } from "node:fs";
import { call } from "../libc.ts";

const [F_SETFL, F_SETOWN, F_SETSIG] = [4, 8, 10];
const [O_CLOEXEC, O_ASYNC, SIGKILL] = [0o2000000, 0o20000, 9];

/**
 * Ties a process group's life to this process's, and returns the function that cuts the tie. It is a pipe that only
 * this process holds, and whose closing the kernel reports to the group with SIGKILL. So the whole group ends even
 * when the agent is killed, and no signal can reach a stranger that has since been given the group's number.
 */
export function tieLifeline(group: number): () => void {
  const ends = new Int32Array(2);
  call("pipe2", ends, O_CLOEXEC);
  // Both, since only the end that is still open can send the signal.
  for (const end of ends) {
    call("fcntl", end, F_SETOWN, -group);
    call("fcntl", end, F_SETSIG, SIGKILL);
    call("fcntl", end, F_SETFL, O_ASYNC | constants.O_NONBLOCK);
  }
  const open = [...ends];
  return () => {
    for (const end of open.splice(0)) closeSync(end);
  };
}
