"""Mutation testing: what share of small, random changes to the statistics do the tests notice?

``mutants`` makes the changes, ``judges`` runs the tests on them, and ``__main__`` is ``./dev mutate``.
"""
