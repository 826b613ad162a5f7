/** A grpc-js client that knows nothing of pcx. It chats with the server that it is given, and prints each answer. */
import grpc from "@grpc/grpc-js";

const [target, security] = process.argv.slice(2);
const credentials = security === "plain" ? grpc.credentials.createInsecure() : grpc.credentials.createSsl();
const client = new grpc.Client(target, credentials);
const metadata = new grpc.Metadata();
metadata.set("authorization", "Bearer placeholder");
const chat = client.makeBidiStreamRequest("/shop.Orders/Chat", Buffer.from, String, metadata);

const unsaid = ["one", "two", "three"];
chat.write(unsaid.shift());
chat.on("data", (answer) => {
  console.log(answer);
  if (unsaid.length > 0) chat.write(unsaid.shift());
  else chat.end();
});
chat.on("error", (error) => console.log(error.message)).on("status", () => client.close());
