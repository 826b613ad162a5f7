import { createSkillsModule } from "./index.ts";

createSkillsModule().run();
