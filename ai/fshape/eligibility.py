"""Which eyes the classifier may see. Fitting and scoring apply the same rules."""

from ai.anatomy import BM, ILM, IPL_INL, RNFL_GCL
from ai.fshape.mesh import EyeMaps
from ai.measure.fluid import fluid_volumes, is_wet, is_wet_where_unread
from ai.measure.retina import Retina


class NotAssessableError(Exception):
    """Its text says why the eye has no score."""


def check_dry(retina: Retina) -> None:
    if is_wet(fluid_volumes(retina)):
        raise NotAssessableError("There is fluid in or under the retina, which distorts GCIPL.")
    if is_wet_where_unread(retina):
        raise NotAssessableError("There may be fluid where the scan is unreadable.")


def eye_maps(retina: Retina) -> EyeMaps:
    check_dry(retina)
    return EyeMaps(retina.frame, retina.thickness(ILM, BM), retina.thickness(RNFL_GCL, IPL_INL))
