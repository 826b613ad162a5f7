import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { writeFiles } from "../../testkit/exec.ts";
import { many, testLimits } from "../../testkit/limits.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { survey } from "./survey.ts";
import { MAX_HIDDEN_PATHS, planView } from "./view.ts";

/** In place of the real bound, which would take seconds to reach. */
const FEW_FOLDERS = 20;

function searchFolders(count: number): void {
  const root = scratchFolder();
  for (let at = 1; at < count; at++) mkdirSync(join(root, String(at)));
  survey([root], new Set(), FEW_FOLDERS);
}

function hideFiles(count: number): void {
  const [cwd, home] = [scratchFolder(), scratchFolder()];
  const grants = { cwd, home, userHome: home, read: [], write: [], searchPath: "" };
  const plan = () => planView({ ...grants, ownPaths: () => ({ secrets: [], code: [] }) });
  const ofSystem = plan().view.mounts.filter(({ access }) => access === "hide").length;
  writeFiles(cwd, Object.fromEntries(many(count - ofSystem, (at) => [`.env.${at}`, ""])));
  plan();
}

testLimits([
  ["folders that are searched for keys", FEW_FOLDERS, searchFolders, "too many to search"],
  ["hidden paths", MAX_HIDDEN_PATHS, hideFiles, "keys and sockets to hide"],
]);
