"""Has the kernels compiled whenever a wheel is built, also an editable one."""

import runpy
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = runpy.run_path(str(Path(__file__).with_name("native") / "build.py"))


class KernelsHook(BuildHookInterface):
    def dependencies(self):
        # It unpacks to 400 MB, so only a machine without a compiler gets it.
        return [] if NATIVE["system_compiler"]() else ["ziglang>=0.13"]

    def initialize(self, version, build_data):
        NATIVE["build"]()
        machine = sysconfig.get_platform().replace("universal2", NATIVE["platform"].machine())
        tag = machine.replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{tag}")
        build_data["artifacts"].append("/src/leastwise/kernels/kernels.bin")
