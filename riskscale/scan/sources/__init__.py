"""Where the scan's scores come from: embeddings or binary codes, which it compares, or a stored matrix, which it reads.

A source is a small frozen dataclass that travels to the workers. To add one, give it the members below and name it in
``TileSource``. A source that compares features gets most of them from ``Features``. Candidate lists need no scan, so
``candidates`` summarises them directly.

gallery, gallery_axis
    The arrays that hold the templates, and the axis along which they lie.
block_probes, slab_templates
    How many probes a task should take, and how many templates it should hold in memory at once.
cost
    The work of one comparison, where 1 is a product of 128 features.
load(probes)
    An array of whatever the other methods need of these probes. It is read once, and passed to them as ``loaded``.
mated(probes, loaded, mates)
    Each probe's best score against ``mates[probes.mate]``, and whether there was anything to compare.
tiles(probes, loaded, testers)
    A ``Tile`` at a time, covering every pair once. Each probe meets the testers in order.
"""

from riskscale.scan.sources.features import Features
from riskscale.scan.sources.stored import StoredScores

TileSource = Features | StoredScores
