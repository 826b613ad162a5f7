// Loaded through NODE_OPTIONS into a Node whose `fetch` cannot read the proxy variables by itself.
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";

setGlobalDispatcher(new EnvHttpProxyAgent({ proxyTunnel: false }));
