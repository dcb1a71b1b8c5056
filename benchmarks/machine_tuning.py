"""What `profile --tune` gains on each model, from the default settings and on all cores."""

import os
import tempfile

from manystream.runtime.machine import HOME_VARIABLE

from common import manystream, parser, save
from jobs import commands

SHORTER = {"crf": ["--max-iterations", "20"], "dbn": ["--epochs", "0.6", "--pretrain-epochs", "0.3"]}

arguments = parser(__doc__)
arguments.add_argument("--minutes", type=float, default=5, help="the most for each model")
options, rows = arguments.parse_args(), []
for name, command in commands(options.data, options.work, 0.1).items():
    if name not in ("LM training, `--preset fast`", "LM training, Elman 200", "CRF tagging"):
        command += SHORTER.get(command[0], [])
        with tempfile.TemporaryDirectory() as os.environ[HOME_VARIABLE]:
            found = manystream("profile", "--tune", "--json", "--minutes", options.minutes, "--", *command).json
        stored = ", ".join(f"`{setting}={value}`" for setting, value in found["stored"].items())
        gain = found["seconds_before"] / found["seconds_after"] - 1
        rows.append({"job": name, "seconds": found["seconds_before"], "gain": f"{gain:.0%}", "stored": stored})
        print(name, found, flush=True)
save("machine_tuning", rows)
