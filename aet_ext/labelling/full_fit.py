"""What `Finishing` starts: `train`, `predict` and `report`, with their progress as lines of JSON."""

import json
import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from .._support import messages
from .._support.errors import InputError, Stopped
from ..api.training import train


class _Teller(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.stage, self.warnings = 0, list[str]()
        # Nothing else may write where the page reads.
        self.out = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)

    def emit(self, record: logging.LogRecord) -> None:
        self.warnings.append(record.getMessage())

    def tell(self, **news: object) -> None:
        self.out.write(json.dumps(news) + "\n")
        self.out.flush()

    def follow(self, done: threading.Event) -> None:
        while not done.wait(0.3):
            bars = [bar for bar in list(messages.bars.values()) if not bar.disable]
            text, count, total = (bars[-1].desc, bars[-1].n, bars[-1].total) if bars else ("", 0, 0)
            try:
                self.tell(progress={"stage": self.stage, "text": text, "done": count, "total": total})
            except OSError:  # The server is gone, and the next one starts afresh.
                os._exit(1)


def fit(data: str, out: Path, options: dict[str, Any], teller: _Teller) -> dict[str, Any]:
    common = {"skip_bad": True, "device": options["device"]}
    run = train(data, out / "run", **options | common)
    teller.stage = 1
    prediction = run.predict(
        data, out=out / ("predictions" if "masks" in options else "predictions.csv"), **common
    )
    teller.stage = 2
    run.report(**common)
    try:
        scores = run.evaluate(device=options["device"])
    except InputError as error:  # There were too few annotations to test any.
        scores = {}
        teller.warnings.append(str(error))
    found = {key: scores[key] for key in ("accuracy", "mean_iou", "interval") if key in scores}
    warnings = [each.replace(os.path.join(out, ""), "") for each in dict.fromkeys(teller.warnings)]
    return found | run._open.task.summarise(prediction) | {"warnings": warnings}


def main(data: str, out: str, options: dict[str, Any]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # A terminal sends it to the server too, which ends this.
    messages.logger.addHandler(teller := _Teller())
    follower = threading.Thread(target=teller.follow, args=(done := threading.Event(),))
    follower.start()
    try:
        with messages.from_command():
            last: dict[str, Any] = {"result": fit(data, Path(out), options, teller)}
    except (InputError, Stopped, OSError) as error:
        last = {"failure": str(error)}
    finally:
        done.set()
        follower.join()
    teller.tell(**last)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
