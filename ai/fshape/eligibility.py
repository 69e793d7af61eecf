"""Which eyes the classifier may see. Fitting and scoring apply the same rules."""

import re

from ai.anatomy import BM, ILM, IPL_INL, RNFL_GCL
from ai.fshape.mesh import EyeMaps
from ai.measure.fluid import fluid_volumes, is_wet
from ai.measure.retina import Retina


class NotAssessableError(Exception):
    """Its text says why the eye has no score."""


def eye_maps(retina: Retina) -> EyeMaps:
    if is_wet(fluid_volumes(retina)):
        raise NotAssessableError("There is fluid in or under the retina, which distorts GCIPL.")
    return EyeMaps(retina.frame, retina.thickness(ILM, BM), retina.thickness(RNFL_GCL, IPL_INL))


def make_of(manufacturer: str) -> str:
    """The first word, since one maker's software spells the rest in several ways."""
    return re.split(r"[\W_]+", manufacturer.strip().casefold())[0]
