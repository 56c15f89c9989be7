"""Keep an output to one of a few labels.

The labels' tokens form a tree. At each fork the model's probabilities are shared out among the branches, so the labels'
probabilities sum to 1, and a row is done as soon as one label is left: with distinct first tokens, in one pass.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from penskill.decoding.request import Scores
from penskill.errors import PenskillError
from penskill.models.protocol import Conditioning, Model
from penskill.text.rows import Input

TRUST = 0.7  # the power of each of two opinions that are multiplied. They read the same source, so it is under 1.


class Label(NamedTuple):
    number: int
    text: str
    tokens: list[int]  # with the end token, so that no label starts another


class Node:
    """The labels that start with the same tokens."""

    def __init__(self, labels: list[Label]) -> None:
        self.labels = labels
        self.children: dict[int, Node] = {}

    def branch(self, depth: int) -> list[Node]:
        """Make the children, and return those that still hold several labels."""
        groups = defaultdict(list)
        for label in self.labels:
            groups[label.tokens[depth]].append(label)
        self.children = {token: Node(labels) for token, labels in groups.items()}
        return [child for child in self.children.values() if len(child.labels) > 1]


@dataclass
class Place:
    choices: Choices
    node: Node

    def restrict(self, scores: Scores, *, best_only: bool) -> None:
        allowed = list(self.node.children)
        kept = scores[allowed]
        if (votes := self.choices.votes) is not None:
            branches = (votes[[label.number for label in child.labels]] for child in self.node.children.values())
            kept = TRUST * (kept + np.array([np.logaddexp.reduce(each) - np.log(len(each)) for each in branches]))
        scores.fill(-np.inf)
        scores[allowed] = kept - np.logaddexp.reduce(kept)

    def advance(self, token: int) -> bool:
        self.node = self.node.children[token]
        return not self.node.children

    def fork(self) -> Place:
        return Place(self.choices, self.node)


class Choices:
    """`breadth` is the most unsettled nodes at one depth, and so the most rows that a search of the tree can use.

    `votes` are a second opinion: a logit for each choice.
    """

    votes: Scores | None = None

    def __init__(self, model: Model, choices: Sequence[str]) -> None:
        prompt = model.prompt(Input("label"), Conditioning())
        labels: dict[tuple[int, ...], Label] = {}
        for number, text in enumerate(choices):
            label = Label(number, text, model.encode_target(text, prompt))
            if (other := labels.setdefault(tuple(label.tokens), label)) is not label:
                raise PenskillError(f"{model.name} cannot tell the choice {other.text!r} from {text!r}. Rename one.")
        self._root = Node(list(labels.values()))
        self.steps = self.breadth = 0
        level = [self._root]
        while level:
            self.breadth = max(self.breadth, len(level))
            level = [child for node in level for child in node.branch(self.steps)]
            self.steps += 1

    def start(self) -> Place:
        return Place(self, self._root)
