"""What guidance must know of a ComfyUI sampler, which only its function's name and options tell."""

from typing import Any

from ..repg.guidance import Trajectory
from ..repg.guidance.schedule import Multistep
from .bypass import Bypass, Overshoot, WholeShift

# How the names start of those that extrapolate a shifted x0. lms, ipndm and deis extrapolate the noise instead.
_MULTISTEP = ("dpmpp_2m", "dpmpp_3m", "res_multistep", "er_sde", "sa_solver")
_ADDS_NOISE = ("sde", "ancestral", "sa_solver")


def multistep_of(sampler: Any) -> Multistep:
    if not (name := _name_of(sampler)).startswith(_MULTISTEP):
        return None
    return "sde" if any(word in name for word in _ADDS_NOISE) else "ode"


def bypass_for(sampler: Any, guided: Trajectory) -> Bypass | None:
    name, options = _name_of(sampler), getattr(sampler, "extra_options", {})
    if name.startswith("unipc"):
        return WholeShift(guided, eta=0)
    third_order = name.startswith("dpmpp_3m")
    if third_order or (name.startswith("dpmpp_2m_sde") and "heun" in options.get("solver_type", name)):
        return Overshoot(guided, options.get("eta", 1.0), third_order)
    return None


def _name_of(sampler: Any) -> str:
    return getattr(getattr(sampler, "sampler_function", None), "__name__", "").removeprefix("sample_")
