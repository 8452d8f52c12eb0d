"""How well a cue must predict a class to be worth a word, and which word."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from forage.diagnostics.shortcuts import Shortcut
from forage.diagnostics.verdict import ALARM, CAUTION, NOTE, PASSED, Verdict

_AUC_SLACK = 0.1
"""How far below a limit the lower bound may lie. Further, and a few places could be all there is to it."""


@dataclass(frozen=True)
class _CueRule:
    cue: str
    partial_auc: float
    clear_auc: float
    subject: str
    advice: str
    gravest: str = ALARM

    def judge(self, rising: Sequence[Shortcut]) -> Verdict:
        for level, limit, verb in (
            (self.gravest, self.clear_auc, "predicts"),
            (NOTE, self.partial_auc, "partly predicts"),
        ):
            strong = {
                each.species: each.auc for each in rising if min(each.auc, each.auc_low + _AUC_SLACK) >= limit
            }
            if strong:
                figures = ", ".join(f"{name or 'flowers'} (AUC {auc:.2f})" for name, auc in strong.items())
                message = f"{self.subject} alone {verb} {figures}. {self.advice}"
                return Verdict(level, f"{self.cue}_shortcut", tuple(filter(None, strong)), message)
        message = f"{self.subject} alone is no clear guide to the class (AUC {rising[-1].auc:.2f} at most)."
        return Verdict(PASSED, f"no_{self.cue}_shortcut", (), message)


_CUE_RULES = (
    _CueRule(
        "light", 0.75, 0.8, "The brightness of the surrounding ground",
        "The labels tie a class to one light, so the scores may not hold in another. Label each class in sun "
        "and in shade, on the same flights as the others.",
    ),
    # A species' pictures also hold other plants, which share their light, so it takes more to mislead.
    _CueRule(
        "picture_light", 0.85, 0.95, "The brightness of a picture",
        "The pictures that hold it are darker or brighter than the rest, so it is untested in their light. "
        "Label it in that light too.",
    ),
    _CueRule(
        "background", 0.75, 0.8, "The look of the surrounding ground",
        "The labels tie a class to one background, so the scores may not hold on another. Label it on other "
        "ground, and label the other classes on this ground.",
    ),
    # Plants grow in clumps, so some of this is always there.
    _CueRule(
        "picture", 0.8, 0.9, "The source picture",
        "Whatever sets those pictures apart can stand in for the class. Label several classes in each "
        "picture, and each class in many.",
    ),
    # A white flower really is brighter than a purple one.
    _CueRule(
        "own_brightness", 0.8, 0.9, "The plant's own brightness",
        "That is natural for very pale or dark flowers. If these are not, check their pictures' exposure.",
        gravest=CAUTION,
    ),
)  # fmt: skip


def judge_shortcuts(shortcuts: Sequence[Shortcut]) -> Iterator[Verdict]:
    for rule in _CUE_RULES:
        if tried := [each for each in shortcuts if each.cue == rule.cue]:
            yield rule.judge(sorted(tried, key=lambda each: each.auc))
    if not any(each.cue in ("light", "background") for each in shortcuts):
        yield Verdict(
            NOTE,
            "shortcuts_not_checked",
            (),
            "Too few plants have labelled ground around them to check whether light or background gives them "
            "away. Label some ground right beside the plants.",
        )
