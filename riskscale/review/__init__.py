"""Pairs that may be one person, and what reviewers have said of them.

    sheets    the files that reviewers fill in and hand back
    verdicts  where a job's verdicts come from
    ledger    which verdicts hold for the records as they are now
    progress  whether the review is still finding duplicates
    pilot     who is who in an audit with distractors
    suspects  the pairs of such an audit: a person of the pilot, and a distractor
    overlap   the test of whether any of the pilot's people are among the distractors

The pairs of a search for duplicates come from ``neighbours``.
"""
