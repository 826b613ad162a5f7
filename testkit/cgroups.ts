/** `npm run test:kernel` has cgroup v2, and names a cgroup below which the tests may make their own. */
import { execFileSync } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { join } from "node:path";

export const TEST_CGROUP = process.env.PCX_TEST_CGROUP;

/** An empty cgroup that is this user's, as systemd makes for `Delegate=yes`. Returns the file by which to join it. */
export function delegateCgroup(uid = 0): string {
  const folder = mkdtempSync(`${TEST_CGROUP}/service-`);
  execFileSync("chown", [String(uid), ".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"], {
    cwd: folder,
  });
  execFileSync("chmod", ["755", folder]);
  return join(folder, "cgroup.procs");
}
