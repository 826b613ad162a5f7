import { expect, test } from "vitest";
import { sandboxAdvice } from "./advice.ts";

test.each([
  ["spawn git ENOENT", "processes"],
  ["FileNotFoundError: [Errno 2] No such file or directory", "processes"],
  ["fork/exec /usr/bin/git: permission denied", "processes"],
  ["[Errno -3] Temporary failure in name resolution", "network"],
  ["ProxyError('403 Forbidden')", "network"],
  ["PermissionError: [Errno 13] Permission denied: '/srv/a'", "files"],
  ["open /srv/a: permission denied", "files"],
  ["FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'", undefined],
  ["ModuleNotFoundError: No module named 'tea'", undefined],
  ["the API said 403: permission denied", undefined],
  ["fetch failed", undefined],
])("with a network, %s points to the grant %s", (error, grant) => {
  expect(sandboxAdvice(error, true)?.match(/grants\.(\w+)/)[1]).toBe(grant);
});
