"""Where the `invary` command starts."""

import gc
from typing import NoReturn


def main() -> NoReturn:
    # Modules and results pile up and hold no cycles. At the default, collecting them takes a fifth
    # of a large run, and a tenth of a small one.
    gc.set_threshold(200_000, 20, 100)
    from invary_ci.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
