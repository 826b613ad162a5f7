import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { basic } from "../../../testkit/gateway.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { registryOn } from "./this-machine.ts";

function find(name, files = {}, env = {}) {
  const root = scratchFolder();
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), text);
  }
  const [cwd, home, npmEtc, etc] = ["cwd", "home", "npm", "etc"].map((folder) => join(root, folder));
  const { url, authorization } = registryOn({ env, cwd, home, npmEtc, etc }, name);
  return [url.href, authorization];
}

test("npm's settings are read in npm's order, with the key that is filed under the registry", () => {
  expect(find("npm")).toEqual(["https://registry.npmjs.org/", undefined]);
  const files = {
    "npm/npmrc": "registry=http://all.test\n//other.test/:_authToken=wrong",
    "home/.npmrc":
      '\uFEFF; mine\r\nregistry = "https://mine.test:8443/repo/npm"\r\n//mine.test:8443/repo/:_authToken=${KEY}\r\n@corp:registry=https://corp.test/\r\n//corp.test/:_auth=dTpw\r\n',
  };
  expect(find("npm", { "npm/npmrc": files["npm/npmrc"] })).toEqual(["http://all.test/", undefined]);
  expect(find("npm", files, { KEY: "k" })).toEqual(["https://mine.test:8443/repo/npm/", "Bearer k"]);
  expect(find("@corp", files)).toEqual(["https://corp.test/", basic("u", "p")]);
  expect(find("@else", files, { NPM_CONFIG_REGISTRY: "https://env.test" })).toEqual(["https://env.test/", undefined]);
});

test("uv's settings are read in uv's order", () => {
  expect(find("pypi")).toEqual(["https://pypi.org/simple/", undefined]);
  const system = { "etc/uv/uv.toml": '[pip]\nindex-url = "https://u:p%40@all.test/simple"' };
  const files = {
    ...system,
    "home/.config/uv/uv.toml":
      '[[index]]\nurl = "https://extra.test"\n[[index]]\nname = "my-own"\nurl = "https://mine.test/s"\ndefault = true',
  };
  expect(find("pypi", system)).toEqual(["https://all.test/simple/", basic("u", "p@")]);
  expect(find("pypi", files, { UV_INDEX_MY_OWN_USERNAME: "a", UV_INDEX_MY_OWN_PASSWORD: "b" })).toEqual([
    "https://mine.test/s/",
    basic("a", "b"),
  ]);
  expect(find("pypi", files, { UV_DEFAULT_INDEX: "corp=http://env.test/s/" })).toEqual([
    "http://env.test/s/",
    undefined,
  ]);
});

test("settings that cannot be used are refused, and not passed over for the public registry", () => {
  expect(() => find("pypi", { "cwd/uv.toml": 'index-url = "https://u:secret@' })).toThrow(
    /^[^@]*uv.toml is not valid; fix it, or set customModules.registries$/,
  );
  expect(() => find("pypi", {}, { UV_INDEX_URL: "/srv/wheels" })).toThrow("is not an http:// or https:// URL");
});
