import json
import threading

from bigclust.pipeline import progress
from bigclust.pipeline.time_left import TimeLeft


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def test_the_time_left_follows_the_pace_of_the_pass_and_counts_down():
    left = TimeLeft(clock := Clock())
    with left.expecting(10), left.expecting(2):
        left.advance("Step 1", 0, 8)
        assert left.status().time_left() == ""
        clock.now = 30
        left.advance("Step 1", 2, 8)
        assert left.status()[3:] == (90, 1170)
        clock.now = 50
        assert left.status().time_left() == "about 70 s left in this stage and 19 min left in the fit"
    left.advance("Labelling", 0, 8)
    assert left.status()[3:] == (None, None)


def test_a_run_of_hours_says_so_once_from_its_first_blocks(monkeypatch, capsys):
    monkeypatch.setattr(progress.time, "monotonic", clock := Clock())
    shown = progress.LineProgress()
    with shown.expecting(50):
        for done in range(5):
            clock.now = 6.0 * done
            shown.advance("Seeding", done, 60)
    assert capsys.readouterr().err.count("will take about 5 hours") == 1


def test_a_silent_stage_is_reported_again(capsys):
    shown, repeated = progress.JsonProgress(), threading.Event()
    shown.advance("Seeding", 0, 0)
    show, shown._seconds_between_updates = shown.show, 0.01
    shown.show = lambda status: (show(status), repeated.set())
    with shown.kept_up_to_date():
        assert repeated.wait(30)
    stages = [json.loads(line)["stage"] for line in capsys.readouterr().err.splitlines()]
    assert stages[:2] == ["Seeding", "Seeding"]
