import { createProcessModule } from "./index.ts";

createProcessModule().run();
