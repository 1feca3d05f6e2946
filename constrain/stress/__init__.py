"""Send many concurrent requests to a target, and judge every reply.

The targets are in modules of their own, since two of them load torch.
"""

from constrain.stress.harness import Outcome, Run, run
from constrain.stress.requests import Reply, Request, Target, make_requests
from constrain.stress.verdicts import Verdict

__all__ = ["Outcome", "Reply", "Request", "Run", "Target", "Verdict", "make_requests", "run"]
