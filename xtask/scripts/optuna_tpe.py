"""Lets Optuna's TPE sampler search a space that another program measures.

The first line of the input describes the axes. Each line of the output names the levels to try, and each later line of
the input gives their goal and their SLO usage, which are null after a crash.
"""

import json
import sys
import warnings

import optuna


def main() -> None:
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = json.loads(sys.stdin.readline())
    sampler = optuna.samplers.TPESampler(
        seed=space["seed"],
        multivariate=True,
        constraints_func=lambda trial: [trial.user_attrs["usage"] - 1.0],
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    while True:
        trial = study.ask()
        levels = [
            trial.suggest_int(axis["key"], 0, len(axis["values"]) - 1)
            if axis["isOrdered"]
            else trial.suggest_categorical(axis["key"], range(len(axis["values"])))
            for axis in space["axes"]
        ]
        print(json.dumps(levels), flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        goal, usage = json.loads(line)
        # The sampler learns nothing from a failed trial, so a crash counts as far over the SLO.
        trial.set_user_attr("usage", 10.0 if usage is None else usage)
        study.tell(trial, goal or 0.0)


if __name__ == "__main__":
    main()
