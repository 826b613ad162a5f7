import { defineConfig } from "vite";
import { licences } from "../rolldown.licences.ts";

export default defineConfig({
  base: "/console/",
  // d3-dag is published as a bundle, with its dependencies already inside.
  plugins: [licences("licenses.txt", { prebundled: ["d3-dag"] })],
  build: {
    outDir: "../dist/console",
    emptyOutDir: true,
    reportCompressedSize: false,
    rolldownOptions: { checks: { pluginTimings: false, moduleLevelDirective: false } },
  },
});
