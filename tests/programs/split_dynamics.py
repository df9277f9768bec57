"""OpenMM: the dynamics of `dynamics.py`, with the forces divided between two devices."""

import dynamics
import openmm
import workload

platform = openmm.Platform.getPlatform("OpenCL")
platform.setPropertyDefaultValue("OpenCLPlatformIndex", "0")
platform.setPropertyDefaultValue("DeviceIndex", "0,1")
workload.main(dynamics.set_up)
