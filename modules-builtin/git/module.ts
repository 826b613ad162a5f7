import { createGitModule } from "./index.ts";

createGitModule().run();
