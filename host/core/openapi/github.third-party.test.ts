import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { z } from "zod";
import { startPcx } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { startUpstream } from "../../../testkit/upstream.ts";
import { runToEnd } from "../../../testkit/workflows.ts";
import { Description, Inexpressible } from "./description.ts";
import { formOf } from "./operation.ts";

const file = fileURLToPath(new URL("../../../.tools/api.github.com.json", import.meta.url));
/** Each has an example that GitHub's own schema refuses too. */
const AGAINST_OWN_SCHEMA = [
  "gists/update",
  "orgs/create-issue-field",
  "projects/add-field-for-org",
  "security-advisories/update-repository-advisory",
  "codespaces/set-repositories-for-secret-for-authenticated-user",
  "projects/add-field-for-user",
];

test("three of GitHub's operations work in a workflow that the same file declares", async () => {
  const arrived = [];
  const github = await startUpstream(async (request, response) => {
    arrived.push([request.method, request.url, await text(request)]);
    response.setHeader("content-type", "application/json");
    response.end(JSON.stringify(request.method === "GET" ? [{ number: 1 }, { number: 2 }] : { number: 3 }));
  });
  const repo = { owner: "acme", repo: "shop" };
  const steps = {
    open: { tool: "github.issues_list-for-repo", with: { ...repo, state: "open", labels: "bug,ui" } },
    report: {
      tool: "github.issues_create",
      with: { ...repo, body: { title: "${{ size(steps.open.output.body) }} bugs", assignee: "ada" } },
    },
    close: {
      tool: "github.issues_update",
      with: {
        ...repo,
        issue_number: "${{ steps.report.output.body.number }}",
        body: { state: "closed", milestone: null },
      },
    },
  };
  const folder = scratchFolder();
  writeFileSync(join(folder, "triage.yaml"), JSON.stringify({ name: "triage", steps }));
  const operations = ["issues/list-for-repo", "issues/create", "issues/update"];
  const { owner } = await startPcx(
    {
      connections: { github: github.connection },
      modules: { github: { openapi: { connection: "github", file, operations }, effect: "read" } },
      workflows: ["triage.yaml"],
    },
    { folder },
  );
  for (const { id } of await owner.approvals.list()) await owner.approvals.approve(id);

  expect(await runToEnd(owner, "triage", {}, { dry: true })).toMatchObject({ status: "succeeded" });
  expect(arrived.splice(0)).toHaveLength(1);
  expect(await runToEnd(owner, "triage")).toMatchObject({ status: "succeeded" });
  expect(arrived).toEqual([
    ["GET", "/repos/acme/shop/issues?state=open&labels=bug%2Cui", ""],
    ["POST", "/repos/acme/shop/issues", '{"title":"2 bugs","assignee":"ada"}'],
    ["PATCH", "/repos/acme/shop/issues/3", '{"state":"closed","milestone":null}'],
  ]);
});

test("every operation of GitHub's is a tool that takes its own published examples, or is named", async () => {
  const description = await Description.of(JSON.parse(readFileSync(file, "utf8")));
  const [leftOut, refused] = [[], []];
  let examples = 0;
  for (const operation of description.operations) {
    try {
      const body = formOf(description, operation).input.properties.body;
      const published = description.resolve(operation.pathItem[operation.method].requestBody)?.content[
        "application/json"
      ];
      for (const example of body ? Object.values(published?.examples ?? {}) : []) {
        const { value } = description.resolve(example);
        if (!value) continue;
        examples++;
        if (!z.fromJSONSchema(body).safeParse(value).success) refused.push(operation.id);
      }
    } catch (error) {
      if (!(error instanceof Inexpressible)) throw error;
      leftOut.push(operation.id);
    }
  }
  expect(examples).toBeGreaterThan(300);
  expect({ leftOut, refused }).toEqual({ leftOut: ["repos/upload-release-asset"], refused: AGAINST_OWN_SCHEMA });
});
