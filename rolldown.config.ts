/**
 * `dist/` holds a file for each source, for the library exports and the sandbox. Finding and opening files is most of
 * what a start costs, so the programs in it are bundles, which load their chunks from `dist/bundle/`.
 */
import { dirname, relative } from "node:path";
import { defineConfig, type Plugin } from "rolldown";
import { globSync } from "tinyglobby";
import { licences } from "./rolldown.licences.ts";

const PROGRAMS = ["cli/main.ts", "server/gateway/worker.ts"];
const NOT_BUILT = ["**/node_modules", "dist", "console", "examples", "testkit", "**/*.test.ts", "**/*.d.ts"];

/** Those that most starts load. One with native code, or that looks for files of its own, must stay outside. */
const BUNDLED = [
  ...["@bufbuild", "@exodus", "@modelcontextprotocol", "commander", "fastify", "ipaddr.js", "js-yaml", "lru-cache"],
  ...["lossless-json", "nats", "pino", "prom-client", "protobufjs", "tar", "undici", "yallist", "zod"],
];
/** Bundled packages load these only for features that pcx does not use. */
const NEVER_LOADED = ["@fastify/ajv-compiler", "@fastify/fast-json-stringify-compiler", "light-my-request"];

const isPackage = (id: string): boolean => !/^[./\0]/.test(id);
const isIn = (packages: string[], id: string): boolean => packages.some((name) => `${id}/`.startsWith(`${name}/`));

/** Bundled code sees the `import.meta.url` of its own file in `dist/`, and so finds the files beside that. */
const ownUrls: Plugin = {
  name: "own-urls",
  transform: {
    filter: { id: /\.ts$/, code: "import.meta.url" },
    handler(code, id) {
      const built = relative(".", id).replace(/ts$/, "js");
      return code.replaceAll("import.meta.url", `new URL("<dist>/${built}", import.meta.url).href`);
    },
  },
  renderChunk: (code, { fileName }) => code.replaceAll('"<dist>/', `"${relative(dirname(fileName), ".")}/`),
};

/** These modules export a Buffer. An `import` of one would be given a getter for each byte, at 35 MB in all. */
const requiredWasm: Plugin = {
  name: "required-wasm",
  transform: {
    filter: { id: /\.ts$/, code: '-wasm.js"' },
    handler: (code) => code.replace(/^import (\w+) from (".*-wasm\.js");/gm, "const $1 = require($2);"),
  },
};

export default defineConfig([
  {
    input: globSync("*/**/*.ts", { ignore: [...NOT_BUILT, ...PROGRAMS] }),
    platform: "node",
    external: (id, importer) => importer !== undefined && isPackage(id),
    output: { dir: "dist", preserveModules: true, preserveModulesRoot: "." },
  },
  {
    input: Object.fromEntries(PROGRAMS.map((source) => [source.replace(/\.ts$/, ""), source])),
    platform: "node",
    external: (id, importer) =>
      importer?.endsWith(".ts") ? isPackage(id) && !isIn(BUNDLED, id) : isIn(NEVER_LOADED, id),
    plugins: [ownUrls, requiredWasm, licences("bundle/LICENCES.md")],
    output: { dir: "dist", chunkFileNames: "bundle/[name]-[hash].js", comments: false },
  },
]);
