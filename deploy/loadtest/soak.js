// Does it last? Watch memory and temperature on the overview dashboard meanwhile.
import { fixedRate } from "./common.js";

export { setup, classify as default } from "./common.js";
export const options = fixedRate(5, "1h");
