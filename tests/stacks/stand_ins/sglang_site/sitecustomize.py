"""Python imports this at start-up, which is how the stand-ins reach each of SGLang's processes."""

import sglang_stand_ins

sglang_stand_ins.install()
