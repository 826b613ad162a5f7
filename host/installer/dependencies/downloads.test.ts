import { hash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import {
  askProbe,
  denoLock,
  installApproved,
  outcomeOf,
  pythonProbe,
  startRegistry,
  typescriptProbe,
} from "../../../testkit/custom-modules.ts";
import { BEARER, basic, KEY, until } from "../../../testkit/gateway.ts";
import { needs } from "../../../testkit/needs.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const NATIVE = `cp314-cp314t-manylinux_2_17_${process.arch === "arm64" ? "aarch64" : "x86_64"}`;

function withLastByteChanged(bytes) {
  return Buffer.concat([bytes.subarray(0, -1), Buffer.of(bytes.at(-1) ^ 1)]);
}

test("Python packages come only as locked wheels, from the operator's registry, and native ones from the list", async () => {
  needs("python3.14t");
  const [registry, elsewhere] = await Promise.all([startRegistry(`Bearer ${KEY}`), startUpstream()]);
  const config = (native) => ({
    connections: { mirror: { ...registry.connection, auth: BEARER } },
    customModules: {
      registries: { npm: { connection: "mirror", path: "/npm" }, pypi: { connection: "mirror", path: "/simple" } },
      native,
    },
  });
  const pcx = await startPcx(config({ Fast: "2.0" }));
  const tried = (lock) => outcomeOf(pcx.owner.modules.test(pythonProbe({ files: { "requirements.lock": lock } })));
  const publish = (file, files = {}) =>
    registry.publishPython(file, { [`${file.split("-")[0]}.py`]: `FILE = "${file}"`, ...files });

  const plain = publish("plain-1.0-py3-none-any.whl");
  const both = publish(`both-1.0-${NATIVE}.whl`).trim() + publish("both-1.0-py3-none-any.whl").replace("both==1.0", "");
  const [oldFast, fast] = [publish(`fast-1.0-${NATIVE}.whl`), publish(`fast-2.0-${NATIVE}.whl`)];
  const unlisted = publish(`unlisted-1.0-${NATIVE}.whl`);
  const changed = publish("changed-1.0-py3-none-any.whl");
  const changedPath = "/files/changed-1.0-py3-none-any.whl";
  registry.served.set(changedPath, withLastByteChanged(registry.served.get(changedPath)));
  const lured = publish("lured-1.0-py3-none-any.whl");
  registry.served.set("/files/lured-1.0-py3-none-any.whl", `${elsewhere.url}/lured.whl`);
  registry.served.set("/moved", registry.served.get("/files/plain-1.0-py3-none-any.whl"));
  registry.served.set("/files/plain-1.0-py3-none-any.whl", "/moved");

  const refusals = [
    [oldFast, "lock fast==2.0, not 1.0"],
    [oldFast.replace("fast==1.0", "numpy==1.26.4"), /lock numpy==2\.[\d.]+, not 1.26.4/],
    [oldFast.replace("1.0", "2.0"), "does not have the hash that requirements.lock gives"],
    [unlisted, "unlisted is a native package that is not on the list"],
    [publish("masked-1.0-py3-none-any.whl", { "inner.cpython-314t.so": "" }), "masked is a native package"],
    [publish("source-1.0.tar.gz"), "no wheel of source 1.0, and pcx builds nothing from source"],
    [publish("future-1.0-py399-none-any.whl"), "future 1.0 has no wheel for free-threaded Python 3.14"],
    [changed, "changed-1.0-py3-none-any.whl, as the registry sent it, does not have the hash"],
    [plain.replace("plain", "absent"), /^not_found: cannot get the package absent: .* answered 404/],
    [plain + plain.replace("1.0", "1.1"), "plain is locked at both 1.0 and 1.1"],
    [`--index-url ${elsewhere.url}/simple\n${plain}`, "line 1: it points at"],
    [`--extra-index-url ${elsewhere.url}\n${plain}`, "a lock file cannot choose where a package comes from"],
    [lured, /^denied: cannot get lured-1.0.* resolves to 127.0.0.1, which is not reached from here/],
  ];
  for (const [lock, said] of refusals) expect(await tried(lock)).toMatch(said);
  expect(elsewhere.sockets).toEqual([]);

  const windowsOnly = plain.replace("plain==1.0", "absent==1.0 ; sys_platform == 'win32'");
  const lock = `--index-url ${registry.urls.pypi}\n${plain}${both}${fast}${windowsOnly}`;
  const top = "import plain, both, fast";
  const probe = pythonProbe({
    top,
    answer: '" ".join([plain.FILE, both.FILE, fast.FILE])',
    files: { "requirements.lock": lock },
  });
  expect(await installApproved(pcx.owner, probe)).toMatchObject({ packages: ["both@1.0", "fast@2.0", "plain@1.0"] });
  expect(await askProbe(pcx.owner)).toBe(`plain-1.0-py3-none-any.whl both-1.0-py3-none-any.whl fast-2.0-${NATIVE}.whl`);

  expect(await until(async () => (await pcx.records()).find(({ path }) => path === "/moved"))).toMatchObject({
    caller: "owner",
    module: "modules",
    connection: "mirror",
    status: 200,
  });
  expect(await pcx.records({ denied: true })).toContainEqual(expect.objectContaining({ path: "/lured.whl" }));

  await pcx.owner.apply(config({ unlisted: "1.0" }));
  expect(await tried(unlisted)).toBe("allowed");
  expect(await tried(fast)).toMatch("fast is a native package that is not on the list");
});

test("npm packages come by hash from the mirror that this machine uses, and none of their scripts runs", async () => {
  needs("deno");
  const [registry, elsewhere] = await Promise.all([startRegistry(basic("ops", "pw")), startUpstream()]);
  const withKey = (url) => url.replace("//", "//ops:pw@");
  const env = { npm_config_registry: withKey(registry.urls.npm), UV_DEFAULT_INDEX: withKey(registry.urls.pypi) };
  const pcx = await startPcx({}, { env });
  const tried = (packages) =>
    outcomeOf(pcx.owner.modules.test(typescriptProbe({ files: { "deno.lock": denoLock(packages) } })));

  const trace = join(pcx.folder, "script-ran");
  const scripts = { postinstall: `touch ${trace}` };
  const inner = registry.publishNpm("inner", { "index.js": 'module.exports = "from inner"' });
  const outer = registry.publishNpm("@corp/outer", {
    "package.json": JSON.stringify({ name: "@corp/outer", version: "1.0.0", scripts }),
    "index.js": 'module.exports = require("inner")',
  });
  const changed = registry.publishNpm("changed", {});
  const changedPath = "/npm/changed/-/changed-1.0.0.tgz";
  registry.served.set(changedPath, withLastByteChanged(registry.served.get(changedPath)));
  const bomb = Buffer.concat(Array(257).fill(gzipSync(Buffer.alloc(2 ** 20))));
  registry.served.set("/npm/bomb/-/bomb-1.0.0.tgz", bomb);

  const refusals = [
    [{ changed }, "changed-1.0.0.tgz, as the registry sent it, does not have the hash that deno.lock gives"],
    [{ inner: {} }, "inner has no sha512 integrity"],
    [{ inner: { ...inner, tarball: `${elsewhere.url}/inner.tgz` } }, "deno.lock, at inner: it points at"],
    [{ addon: registry.publishNpm("addon", { "build/addon.node": "" }) }, "addon is a native package"],
    [{ gyp: registry.publishNpm("gyp", { "binding.gyp": "{}" }) }, "gyp is a native package"],
    [
      { bomb: { integrity: `sha512-${hash("sha512", bomb, "base64")}` } },
      /^too_large: bomb-1.0.0.tgz unpacks past the limit/,
    ],
  ];
  for (const [packages, said] of refusals) expect(await tried(packages)).toMatch(said);
  expect(elsewhere.sockets).toEqual([]);

  const lock = denoLock({
    "@corp/outer": { ...outer, dependencies: ["inner"], scripts: true },
    inner: { ...inner, tarball: `${registry.url}/another/path.tgz` },
  });
  const top = 'import outer from "npm:@corp/outer@1";';
  await installApproved(pcx.owner, typescriptProbe({ top, answer: "outer", files: { "deno.lock": lock } }));
  expect(await askProbe(pcx.owner)).toBe("from inner");
  expect(existsSync(trace)).toBe(false);
  expect(registry.seen.map(({ url }) => url)).not.toContain("/another/path.tgz");
});
