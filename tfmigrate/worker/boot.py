"""Start the worker by its path, without putting tfmigrate's own packages on the user's `sys.path`."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    spec = importlib.util.spec_from_file_location(
        "_tfmigrate_worker", os.path.join(here, "__init__.py"), submodule_search_locations=[here]
    )
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if sys.argv[1] == "--job":
        importlib.import_module(spec.name + ".entry").run(sys.argv[2])
    elif sys.argv[1] == "--filtered":
        importlib.import_module(spec.name + ".seccomp").start(sys.argv[2], sys.argv[3], sys.argv[4:])
    elif sys.argv[1] == "--filter":
        importlib.import_module(spec.name + ".seccomp").install()
    elif sys.argv[1] == "--confinement":
        importlib.import_module(spec.name + ".entry").try_confinement(*sys.argv[2:])
    else:
        importlib.import_module(spec.name + ".server").serve(int(sys.argv[2]), sys.argv[1] == "--tensorflow")
