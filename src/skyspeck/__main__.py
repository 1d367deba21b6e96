"""`python -m skyspeck`, which is also how torchrun starts it."""

import os
import sys
from pathlib import Path

from skyspeck.cli.main import main

if __name__ == "__main__":
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("RANK", "0") != "0":
        sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115 (the first process prints)
    main()
