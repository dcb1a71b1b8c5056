"""What `profile --tune` gains on each model, from the default settings and on all cores."""

import os
import tempfile

from manystream.runtime.machine import HOME_VARIABLE

from common import manystream, parser, save
from jobs import commands

NOT_TUNED = ("LM training, `--preset fast`", "LM training, Elman 200", "CRF tagging")
SHORTER = {"crf": ["--max-iterations", "20"], "dbn": ["--epochs", "0.6", "--pretrain-epochs", "0.3"]}

arguments = parser(__doc__)
arguments.add_argument("--minutes", type=float, default=5, help="the most for each model")
options = arguments.parse_args()
rows = []
for name, command in commands(options.data, options.work, epochs=0.1).items():
    if name in NOT_TUNED:
        continue
    command += SHORTER.get(command[0], [])
    with tempfile.TemporaryDirectory() as home:
        os.environ[HOME_VARIABLE] = home  # so that each job starts from the default settings
        report = manystream("profile", "--tune", "--json", "--minutes", options.minutes, "--", *command).json
    stored = ", ".join(f"`{setting}={value}`" for setting, value in report["stored"].items())
    gain = report["seconds_before"] / report["seconds_after"] - 1
    rows.append({"job": name, "seconds": report["seconds_before"], "gain": f"{gain:.0%}", "stored": stored})
    print(name, report, flush=True)
save("machine_tuning", rows)
