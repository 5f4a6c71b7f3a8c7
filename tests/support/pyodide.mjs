// Runs pytest in Pyodide: node pyodide.mjs FOLDER [pytest's arguments]
// FOLDER holds node_modules/pyodide, and in site/ the packages for it. The checkout is the working directory.
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";

const [folder, ...options] = process.argv.slice(2);
const { loadPyodide } = await import(pathToFileURL(resolve(folder, "node_modules/pyodide/pyodide.mjs")));
const settings = Object.entries(process.env).filter(([name]) => name.startsWith("MICROTORCH_"));
const pyodide = await loadPyodide({ env: Object.fromEntries(settings) });
pyodide.mountNodeFS("/packages", resolve(folder, "site"));
pyodide.mountNodeFS("/checkout", resolve("."));
pyodide.globals.set("options", pyodide.toPy(options));
process.on("uncaughtException", (error) => {
  console.error(error.message); // and not the one very long line of source that it came from
  process.exit(1);
});
process.exitCode = pyodide.runPython(`
import os, sys
sys.path.insert(0, "/packages")
sys.dont_write_bytecode = False
sys.pycache_prefix = "/packages/.bytecode"
import microtorch, numpy, pytest
print("microtorch from", microtorch.__path__[0], "with NumPy", numpy.__version__, "on", sys.platform)
os.chdir("/checkout")
int(pytest.main(["--capture=sys", "-p", "no:faulthandler", "-p", "no:cacheprovider", *options]))
`);
