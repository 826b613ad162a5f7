import { expect, test } from "vitest";
import { MAX_EXEC_ORIGINS } from "../../../proto/exec/api.ts";
import { surroundingsOf } from "./exec-profile.ts";

test("only the caller's own connections give variables and origins", () => {
  const connections = [
    { name: "local", provider: "openai", url: "http://localhost:11434/v1" },
    { name: "claude", provider: "anthropic", url: "https://api.anthropic.com", env: ["ANTHROPIC_AUTH_TOKEN"] },
    { name: "mail", url: "smtp://mail.test:25" },
    { name: "other", url: "https://other.test", env: ["OTHER"] },
    { name: "vault", url: "https://vault.test", reservedFor: "secrets" },
  ];
  const surroundings = (caller) => surroundingsOf({ list: () => connections }, { workspace: "default", ...caller });
  expect(surroundings({ connections: ["local", "claude", "mail"], hosts: ["*.a.test", "b.test:8443"] })).toEqual({
    env: {
      OPENAI_API_KEY: "pcx-placeholder",
      CODEX_API_KEY: "pcx-placeholder",
      OPENAI_BASE_URL: "http://localhost:11434/v1",
      ANTHROPIC_AUTH_TOKEN: "pcx-placeholder",
    },
    origins: ["http://localhost:11434", "https://api.anthropic.com", "https://b.test:8443"],
  });
  expect(surroundings({ owner: "file", connections: ["v*"] }).origins).toEqual([]);
  expect(surroundings({ owner: "file", connections: ["vault"] }).origins).toEqual(["https://vault.test"]);
  const hosts = Array.from({ length: MAX_EXEC_ORIGINS + 1 }, (_, at) => `h${at}.test:1`);
  expect(surroundings({ hosts }).origins).toHaveLength(MAX_EXEC_ORIGINS);
});
