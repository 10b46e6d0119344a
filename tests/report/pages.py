"""An input to report on, and a report as its reader sees it."""

from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np

from tests.oracles import scores_dataset

CODE = ["<script>console.error(1)</script>", '"><img src=x>', "=1+1", "$x$", r"$\oops{$", "{{ 7*7 }}", "李雷", "ليلى"]
GROUPS = ["<script>", "=1+1", "$x$", r"$\oops{$", "東京", "a&amp;b"]
IDS = [*CODE, *(f"person-{n}" for n in range(592))]


def awkward_input():
    """The owners with awkward ids are the most at risk, and person-0 is enrolled again as person-500."""
    scores = np.random.default_rng(0).normal(size=(240, 600))
    np.fill_diagonal(scores, scores.diagonal() + np.where(np.arange(240) < len(CODE), -3, 4))
    scores[8, [8, 508]] = 9, 9.1
    return scores_dataset(scores, IDS[:240], IDS, **{"<i>site": ("probe", np.resize(GROUPS, 240))})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.texts = set(), [], []
        self.feed(html)
        self.svgs = [b64decode(url.partition(",")[2]).decode() for url in self.urls if "svg" in url.partition(",")[0]]
        self.labels = [text for svg in filter(None, self.svgs) for text in ElementTree.fromstring(svg).itertext()]

    @classmethod
    def at(cls, path):
        return cls(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href", "srcset", "action", "data")]

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def text(self):
        return " ".join("".join(self.texts).split())
