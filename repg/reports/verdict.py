"""Which row to recommend, given what the guidance was for, and why."""

from dataclasses import dataclass

from .cells import cell
from .columns import Column
from .rows import Row

_LEAST_IMAGES = 10  # below this the intervals themselves are guesses
_PLENTY_OF_IMAGES = 1000
_MOST_NAMED = 3
_LARGE_GAIN = 0.2  # as a share of the baseline's score
_MENTIONED = ("kid", "precision", "recall", "accuracy", "variety", "contrast", "colour_cast")
_OPENINGS = {"better": "Better", "worse": "Worse", "differs": "Changed"}


@dataclass(frozen=True)
class Verdict:
    recommended: Row | None
    text: str


def decide(rows: list[Row], columns: list[Column]) -> Verdict:
    """Steering is judged by accuracy, and other aims by distance. The other score decides if that one cannot."""
    scores = rows[0].scores
    if scores is None:
        return Verdict(None, "No recommendation: give --reference real images to score the variants against.")
    fair = [network for network in scores.networks if network not in scores.guides]
    network = (fair or scores.networks)[0]
    usable = [column for column in columns if column.network in (None, network) and rows[0].estimate(column.key)]
    contest = _Contest(rows, {column.metric: column for column in usable})
    if scores.samples < _LEAST_IMAGES:
        return Verdict(None, f"No recommendation: {contest.too_few}")
    if not fair:
        reason = f"{network} also guided, so it cannot choose. Add another --network."
        return Verdict(None, f"No recommendation: {reason}{contest.largest_effects()}")
    return contest.verdict()


class _Contest:
    def __init__(self, rows: list[Row], columns: dict[str, Column]) -> None:
        self.baseline, *others = rows
        self.candidates = [row for row in others if not row.is_control] or others
        self.controls = [row for row in others if row not in self.candidates]
        self.count = len(self.baseline.images)
        self.too_few = f"{self.count:,} images a row are too few to tell. Sample more."
        self.distance = columns.get("kid") or columns["fid"]
        accuracy = [columns["accuracy"]] if "accuracy" in columns else []
        self.steering = bool(accuracy) and any(row.steers for row in self.candidates)
        self.goals = [*accuracy, self.distance] if self.steering else [self.distance, *accuracy]
        self.mentioned = [c for c in columns.values() if c.metric in _MENTIONED or c is self.distance]

    def verdict(self) -> Verdict:
        if not all(row.against(self.baseline, self.distance.key) for row in self.candidates):
            return Verdict(None, "No recommendation: between two sets of stored statistics, FID has no known error.")
        eligible = self.candidates
        for goal in self.goals:
            if winners := [row for row in eligible if self._beats(row, self.baseline, goal)]:
                return self._choose(winners, goal)
            eligible = [row for row in eligible if not self._beats(self.baseline, row, goal)]
        reason = self._no_winner()
        if self.count < _PLENTY_OF_IMAGES and any(map(self._may_gain_much, self.candidates)):
            return Verdict(None, f"No recommendation. {reason}, but {self.too_few}{self.largest_effects()}")
        return Verdict(self.baseline, f"Recommended: {self.baseline.name}. {reason}.{self.largest_effects()}")

    def largest_effects(self) -> str:
        row = max(self.candidates, key=lambda row: sum(len(self._changes(row, outcome)) for outcome in _OPENINGS))
        effects = self._effects(row)
        return effects and f" The variant that changes most is {row.name}.{effects}"

    def _choose(self, winners: list[Row], goal: Column) -> Verdict:
        """Of the rows that cannot be told from the best, the one nearest the real images: more guidance can burn."""
        top = max(winners, key=lambda row: _merit(row, goal))
        level = [row for row in winners if not self._beats(top, row, goal)]
        best = max(level, key=lambda row: _merit(row, self.distance))
        for control in self.controls:
            if not self._beats(best, control, goal):
                reason = f"{best.name} has the best {goal.in_prose}, but does not beat {control.name} beyond noise."
                return Verdict(None, f"No recommendation: {reason}{self._effects(best)}")
        text = f"Recommended: {best.name}. " + "The aim is to steer. " * self.steering
        if goal is not self.goals[0]:
            text += f"{self._no_winner()}, so {goal.in_prose} decides. "
        text += f"Its {goal.in_prose} is better than {self.baseline.name}'s by more than noise.{self._effects(best)}"
        rivals = [row for row in self.candidates if row is not best and row.estimate(goal.key)]
        if ties := [row.name for row in rivals if not self._beats(best, row, goal)]:
            named = ties if len(ties) <= _MOST_NAMED else [*ties[:_MOST_NAMED], f"{len(ties) - _MOST_NAMED} more"]
            text += f" Within noise of it: {'; '.join(named)}."
        return Verdict(best, text)

    def _no_winner(self) -> str:
        text = f"No variant's {self.goals[0].in_prose} is better than {self.baseline.name}'s by more than noise"
        return text + f" (allowing for {len(self.candidates)} tries)" * (len(self.candidates) > 1)

    def _beats(self, row: Row, rival: Row, goal: Column) -> bool:
        difference = row.against(rival, goal.key, len(self.candidates))
        return difference is not None and not difference.within_noise and _merit(row, goal) > _merit(rival, goal)

    def _may_gain_much(self, row: Row) -> bool:
        """Whether its interval leaves room for a large gain."""
        goal = self.goals[0]
        difference = row.against(self.baseline, goal.key, len(self.candidates))
        if difference is None:
            return False
        start = _merit(self.baseline, goal)
        return _merit(row, goal) - start + difference.margin > _LARGE_GAIN * abs(start)

    def _effects(self, row: Row) -> str:
        text = ""
        for outcome, opening in _OPENINGS.items():
            if changes := self._changes(row, outcome):
                text += f" {opening} beyond noise: {', '.join(changes)}."
        if not row.steers and (kept := row.estimate("subject_kept")):
            text += f" It keeps {kept.value:.0%} of clear subjects."
        return text

    def _changes(self, row: Row, outcome: str) -> list[str]:
        cells = [(c, cell(c, self.baseline, self.baseline), cell(c, row, self.baseline)) for c in self.mentioned]
        return [f"{c.title} from {old.value} to {new.value}" for c, old, new in cells if new.outcome == outcome]


def _merit(row: Row, column: Column) -> float:
    estimate = row.estimate(column.key)
    assert estimate
    return column.merit(estimate.value)
