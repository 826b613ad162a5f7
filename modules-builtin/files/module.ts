import { createFilesModule } from "./index.ts";

createFilesModule().run();
