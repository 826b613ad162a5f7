import { expect, test } from "vitest";
import { createRequests } from "../../../mesh/embedded/requests.ts";
import { PcxError } from "../../../proto/failure.ts";
import { Shards } from "./shards.ts";

test("only a missing owner is reported as gone, whatever the error of one that answers says", async () => {
  const requests = createRequests();
  const shards = new Shards({ requests }, "here", {});
  const send = (address) => shards.send(address, Buffer.from("{}"));
  requests.add({ tier: "host", name: "runs-1" }, async () => {
    throw new PcxError("unavailable", "runs-1 cannot reach the store");
  });

  await expect(send("runs-1")).rejects.toMatchObject({ code: "unavailable", message: "runs-1 cannot reach the store" });
  await expect(send("runs-2")).rejects.toMatchObject({
    code: "unavailable",
    message: expect.stringContaining("is gone"),
  });
});
