import { expect, test } from "vitest";
import { startEmbeddedMesh, startReplica } from "../../../testkit/mesh.ts";
import { refusal } from "../../../testkit/workflows.ts";
import { recordVerdict, requestApproval } from "../../core/approvals/requests.ts";
import { Store } from "../../core/store/store.ts";
import { addVersion, onVerdict, subjectOf } from "./versions.ts";

test("a request that was stored without its triggers cannot be approved until the workflow is added again", async () => {
  const mesh = await startEmbeddedMesh();
  const store = new Store(mesh, await startReplica({ mesh }), undefined);
  const change = (edit) => store.change({ author: "ann", reason: "test" }, edit);
  const approve = ({ id }) =>
    change((transaction) => {
      const approval = store.documents.get("approval", "default", id);
      onVerdict(transaction, recordVerdict(transaction, approval, "approved", {}));
    });
  const compiled = { file: { name: "w", on: [{ cron: "0 9 * * *" }] }, permissions: [] };
  const add = () =>
    change((transaction) => addVersion(transaction, { workspace: "default", hash: "h", compiled }, "api", "ann"));
  const active = () => store.documents.get("workflow", "default", "w").active;

  await add();
  const request = { ...subjectOf({ workspace: "default", name: "w" }), asks: [], detail: [] };
  const silent = await change((transaction) => requestApproval(transaction, request, "ann"));
  await expect(approve(silent)).rejects.toMatchObject(refusal("conflict", "`pcx workflow add` its file again"));
  expect(active()).toBeUndefined();
  await approve({ id: (await add()).approval });
  expect(active()).toMatchObject({ number: 1 });
});
