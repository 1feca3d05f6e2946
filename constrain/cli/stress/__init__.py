"""Send many concurrent requests to a target, and judge every reply.

`command.py` is `constrain stress`. The targets have modules of their own, since two load torch.
"""

from constrain.cli.stress.harness import Outcome, Run, run
from constrain.cli.stress.requests import Response, StressRequest, Target, make_requests
from constrain.cli.stress.verdicts import Verdict

__all__ = [
    "Outcome",
    "Response",
    "StressRequest",
    "Run",
    "Target",
    "Verdict",
    "make_requests",
    "run",
]
