"""OpenMM: molecular dynamics of water with particle-mesh Ewald. The host waits at every step."""

import openmm
import workload
from openmm import app, unit


def energies(context: openmm.Context) -> tuple[float, float]:
    state = context.getState(energy=True)
    per_mole = unit.kilojoule_per_mole
    return state.getPotentialEnergy().value_in_unit(per_mole), state.getKineticEnergy().value_in_unit(
        per_mole
    )


def set_up(scale: float) -> workload.Work:
    nanometres = max(1.9, 6 * scale ** (1 / 3))
    forces, box = app.ForceField("spce.xml"), app.Modeller(app.Topology(), [])
    box.addSolvent(forces, model="spce", boxSize=openmm.Vec3(1, 1, 1) * nanometres)
    system = forces.createSystem(box.topology, nonbondedMethod=app.PME, nonbondedCutoff=0.8)

    def simulation(platform: str) -> openmm.Context:
        # Verlet's method uses no random numbers, so two runs follow one path.
        context = openmm.Context(
            system, openmm.VerletIntegrator(0.001), openmm.Platform.getPlatform(platform)
        )
        context.setPositions(box.positions)
        return context

    context = simulation("OpenCL")
    on_device, on_host = energies(context)[0], energies(simulation("Reference"))[0]
    assert abs(on_device / on_host - 1) < 1e-3, (on_device, on_host)
    context.getIntegrator().step(2)

    def work() -> dict[str, list[float]]:
        reports = []
        for _ in range(5):
            context.getIntegrator().step(max(4, round(100 * scale)))
            reports.append(energies(context))
        return {"potential": [report[0] for report in reports], "kinetic": [report[1] for report in reports]}

    return work


if __name__ == "__main__":
    workload.main(set_up)
