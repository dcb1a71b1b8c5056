"""The entry point for spark-submit, which is installed as `manystream-submit.py`."""

import sys

from manystream.cli.main import main


def submit() -> None:
    """Run a command such as `lm train ...` on the Spark master that spark-submit was given."""
    from manystream.cluster.session import SUBMITTED

    sys.argv += ["--spark", SUBMITTED]
    main()
