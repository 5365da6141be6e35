"""Linear algebra by axis name. ``axes`` is the pair ``(row, col)``, and other axes are batched."""

from named_axis.core import namespaces as _namespaces

# BEGIN GENERATED: `make generate` writes this from the op registry.
# isort: off
from ._factorisations import cholesky
from ._factorisations import eigh
from ._factorisations import eigvalsh
from ._factorisations import eig
from ._factorisations import eigvals
from ._factorisations import svd
from ._factorisations import svdvals
from ._factorisations import qr
from ._factorisations import lu
from ._functions import det
from ._functions import slogdet
from ._functions import matrix_norm
from ._functions import matrix_power
from ._functions import matrix_exp
from ._functions import cross
from ._systems import solve
from ._systems import solve_triangular
from ._systems import cholesky_solve
from ._systems import lstsq
from ._systems import inv
from ._systems import pinv
from ._systems import matrix_rank
# isort: on

__all__ = [
    "cholesky",
    "cholesky_solve",
    "cross",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "lu",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
]
# END GENERATED

_namespaces.publish(__name__)
