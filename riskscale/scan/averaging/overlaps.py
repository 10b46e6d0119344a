"""A probe must not meet an average that holds a sample which the probe may not meet.

The scan keeps a probe from a template by giving both one number. So the averages that are linked by their samples, even
through others, all get one number. That is right only if each of those probes is linked directly to each template.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from riskscale.errors import InputError
from riskscale.scan.samples import NOT_A_PROBE, NOT_A_TEMPLATE, SampleKeys


class Grouped(NamedTuple):
    """The samples of the probes, or of the templates that the client holds."""

    keys: SampleKeys
    group: np.ndarray  # Numbered from 0, in order of first appearance.

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.group)

    @property
    def firsts(self) -> np.ndarray:
        """The position of each group's first sample."""
        return np.unique(self.group, return_index=True)[1]


class _Links(NamedTuple):
    """For each group of one side. A *link* is a subject's value that is found on both sides."""

    number: np.ndarray  # The same for groups that are linked.
    own: np.ndarray  # How many links it has.
    of_all: np.ndarray  # How many the groups with its number have between them.


def same_samples(probes: Grouped, templates: Grouped) -> tuple[np.ndarray, np.ndarray]:
    """The averages' sample numbers. Two averages of the very same samples are one sample, and others may share none."""
    of_probes, of_templates = _links(probes, templates, probes.keys.sample, templates.keys.sample)
    for side, links in ((probes, of_probes), (templates, of_templates)):
        is_whole_sample = (links.own == links.of_all) & (links.own == side.sizes)
        if ((links.own > 0) & ~is_whole_sample).any():
            raise InputError(
                f"{np.count_nonzero(probes.keys.count_itself_among(templates.keys)):,} probes are enrolled too, and "
                "with --average a sample would meet an average that holds itself. Search with other samples than "
                "those that are enrolled."
            )
    probe_sample = np.where(of_probes.own > 0, of_probes.number, NOT_A_TEMPLATE)
    template_sample = np.where(of_templates.own > 0, of_templates.number, NOT_A_PROBE)
    return probe_sample, template_sample


def same_occasions(
    probes: Grouped, templates: Grouped, occasions: tuple[np.ndarray, np.ndarray], attribute: str
) -> tuple[np.ndarray, np.ndarray]:
    """From the samples' occasions, those of the averages. They are equal where any of their samples' are."""
    of_probes, of_templates = _links(probes, templates, *occasions)
    # If every probe with a number has all of its links, or every template has, then each probe shares one with each.
    lacking_probes = of_probes.number[of_probes.own < of_probes.of_all]
    lacking_templates = of_templates.number[of_templates.own < of_templates.of_all]
    if len(np.intersect1d(lacking_probes, lacking_templates)):
        raise InputError(
            f"The {attribute} varies within the groups of --average, in a way that --ignore-same cannot follow. "
            f"Average by {attribute} itself, or drop one of the two."
        )
    return of_probes.number, of_templates.number


def _links(
    probes: Grouped, templates: Grouped, probe_values: np.ndarray, template_values: np.ndarray
) -> tuple[_Links, _Links]:
    subject = np.concatenate([probes.keys.subject, templates.keys.subject]).astype(np.int64)
    values, value_number = np.unique(np.concatenate([probe_values, template_values]), return_inverse=True)
    keys, key = np.unique(subject * len(values) + value_number, return_inverse=True)
    probe_key, template_key = np.split(key, [len(probe_values)])
    on_both_sides = np.intersect1d(probe_key, template_key)
    is_link = np.isin(key, on_both_sides)

    # A graph whose nodes are the probes' groups, the templates' groups and then the keys. Each link is an edge.
    probe_groups = len(probes.sizes)
    groups = probe_groups + len(templates.sizes)
    group = np.concatenate([probes.group, probe_groups + templates.group])
    edges = np.unique(np.stack([group[is_link], groups + key[is_link]]), axis=1)
    nodes = groups + len(keys)
    graph = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(nodes, nodes))
    components, component = connected_components(graph, directed=False)

    number = component[:groups]
    own = np.bincount(edges[0], minlength=groups)
    of_all = np.bincount(component[groups:], minlength=components)[number]
    of_probes = _Links(number[:probe_groups], own[:probe_groups], of_all[:probe_groups])
    of_templates = _Links(number[probe_groups:], own[probe_groups:], of_all[probe_groups:])
    return of_probes, of_templates
