"""``--average``: scan the means of groups of samples in place of the samples.

The samples are indexed as usual, which settles who is enrolled and who is left out. Each side is then grouped apart
from the other, and the averages are numbered: the templates first, and then the probes. A second index, with the same
testers, has those numbers for its rows.

    groups    which samples make up each average, and the index of the averages
    overlaps  which averages may not meet, since their samples may not
    means     the averages' vectors, which the workers write to scratch
"""
