"""Shows this environment's Python TeleCL beside the other OpenCL drivers. `telecl install` has added it.

A loader reads one folder. So as Python starts, this brings a folder of links up to date, and points loaders at it.
"""

import os
import sys

PREFIX = os.path.abspath(os.path.join(__file__, "../../../.."))
OWN = os.path.join(PREFIX, "etc/OpenCL/vendors")
# A virtual environment may be built on a conda environment, and then has that one's drivers too.
BASE = os.path.join(sys.base_prefix, "etc/OpenCL/vendors")
LINKS = os.path.join(PREFIX, "share/telecl/vendors/")
SYSTEM = "/etc/OpenCL/vendors"
TELECL = "telecl.icd"


def drivers_in(folder: str, label: str) -> "dict[str, str]":
    """The `.icd` files of other drivers, by the names of their links."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {f"{label}-{name}": os.path.join(folder, name) for name in names if name.endswith(".icd") and name != TELECL}


def wanted_links() -> "dict[str, str]":
    """Two builds of a driver can crash a process. So an environment that has drivers gets the system's only if it asks."""
    links = drivers_in(OWN, "own")
    if BASE != OWN and os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        links.update(drivers_in(BASE, "base"))
    if not links or any(os.path.exists(os.path.join(folder, "ocl-icd-system")) for folder in (OWN, BASE)):
        links.update(drivers_in(SYSTEM, "system"))
    return {**links, TELECL: os.path.join(OWN, TELECL)}


def update_links() -> None:
    wanted, present = wanted_links(), set(os.listdir(LINKS))
    for name in present.symmetric_difference(wanted):
        try:
            if name in wanted:
                os.symlink(wanted[name], LINKS + name)
            else:
                os.remove(LINKS + name)
        except OSError:
            # Another Python has just done it, or this user cannot write in the environment.
            continue


def point_loaders() -> None:
    if not (os.access(LINKS, os.R_OK) and os.path.exists(os.path.join(OWN, TELECL))):
        return
    update_links()
    if "OPENCL_VENDOR_PATH" not in os.environ:
        os.environ.setdefault("OCL_ICD_VENDORS", LINKS)
