// Loaded first into each Node process that has a relay, whose `fetch` would otherwise ignore the proxy variables.
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";

// With no tunnel for plain HTTP, the gateway logs each request's path, and its refusal can be read.
setGlobalDispatcher(new EnvHttpProxyAgent({ proxyTunnel: false }));
