import { defineConfig } from "vitest/config";

export default defineConfig({
  test: { include: ["testkit/screenshots/take.ts"], setupFiles: ["testkit/setup.ts"], testTimeout: 0, hookTimeout: 0 },
});
